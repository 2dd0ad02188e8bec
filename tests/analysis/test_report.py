from lightning_ga.analysis.report import write_report
from lightning_ga.storage.folder import RunFolder
from tests.browser import needs_chromium, new_page
from tests.support import evolve

MARKUP = "<img src=x onerror=alert(1)>"


@needs_chromium
def test_the_report_is_self_contained_and_keeps_text_as_text():
    run = evolve(out=MARKUP, tracking={"experiment": MARKUP})
    (report := run.folder / "report.html").unlink()
    write_report(RunFolder.existing(run.folder))
    requests, messages = [], []
    with new_page() as page:
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        page.goto(report.as_uri())
        assert page.inner_text("h1") == MARKUP
        assert f"{100 * run.result['best']['test_error']:.3f}%" in page.inner_text("dl")
        assert page.evaluate("[...document.images].map(each => each.naturalWidth > 0)") == [True] * 3
    assert len([each for each in requests if not each.startswith("data:")]) == 1
    assert not messages


def test_the_plots_show_the_generations():
    run = evolve()
    (best, _) = run.plots()["fitness"].axes[0].lines
    assert list(best.get_ydata()) == run.generations["best/fitness"].tolist()
