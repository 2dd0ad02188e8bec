from pathlib import Path

from click.testing import CliRunner

from lightning_ga.cli import main
from tests.browser import needs_chromium, new_page
from tests.support import COMMAND, evolve, free_port
from tests.tracking.stores import serving


def follow(page, link):
    """A link in a description opens in a new tab."""
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=link, exact=True).first.click()
    return opened.value


@needs_chromium
def test_one_click_leads_from_a_run_to_its_individuals_and_one_more_to_a_parent():
    evolve(
        tracking={"enabled": True},
        method={"population": 60, "elite": 10, "phi": 1},
        stop={"generations": 2},
        out="earlier",
    )
    run = evolve(tracking={"enabled": True}, out="latest")
    port = free_port()
    with serving([*COMMAND, "ui", "--port", str(port)], port), new_page() as page:
        page.goto(Path("server.log").read_text().split()[1])
        page.get_by_role("link", name="earlier").wait_for()
        page.get_by_text("2 matching runs").wait_for()
        page.get_by_role("link", name="latest").click()
        page = follow(page, "All individuals")
        page.get_by_text("last_generation").wait_for()
        page.get_by_role("link", name="#9 g2 latest").click()
        parent = run.individuals.set_index("id").parent_a[9]
        page = follow(page, f"individual {parent}")
        page.get_by_text(f"#{parent} g{run.individuals.generation[parent]} latest").first.wait_for()


def test_ui_needs_a_store():
    done = CliRunner().invoke(main, ["ui"])
    assert done.exit_code == 2
    assert "Run this in the folder where you ran `lightning-ga fit`" in done.stderr
    assert not Path("mlflow.db").exists()
