"""A check's report as text for a terminal, and as JUnit XML."""

from collections.abc import Iterator, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from replay_runner.views.text import count, for_xml, one_line, table
from replay_runner.workflows.contracts.report import Finding, Report

_WIDTH = 300
_DETAIL_LINES = 6
_TRACES_SHOWN = 5


def _lines(finding: Finding) -> Iterator[str]:
    subject = f"{finding.tool}: " if finding.tool else ""
    yield one_line(f"{finding.rating}: {subject}{finding.message}", _WIDTH)
    for line in finding.detail.split("\n")[:_DETAIL_LINES] if finding.detail else ():
        yield f"    {one_line(line, _WIDTH)}"
    if finding.rating == "breaking" and finding.traces:
        more = ", …" * (len(finding.traces) > _TRACES_SHOWN)
        yield one_line(f"    in {', '.join(finding.traces[:_TRACES_SHOWN])}{more}", _WIDTH)


def as_text(report: Report) -> str:
    rows = [
        (
            one_line(tool.name), tool.status,
            f"{tool.checked_calls} of {count(tool.recorded_calls, 'recorded call')}",
            count(tool.invalid_calls, "invalid call"),
        )
        for tool in report.tools
    ]  # fmt: skip
    sections = [
        [f"{report.verdict}: the contract of {one_line(report.server)}", *table(rows, "  ")],
        [line for finding in report.findings for line in _lines(finding)],
        [f"not checked: {one_line(what, _WIDTH)}" for what in report.not_checked],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _add_findings(case: Element, findings: Sequence[Finding]) -> None:
    def described(chosen: Sequence[Finding]) -> str:
        return for_xml("\n".join(line for finding in chosen for line in _lines(finding)))

    if breaking := [finding for finding in findings if finding.rating == "breaking"]:
        first = breaking[0]
        failure = SubElement(case, "failure", type=first.kind, message=for_xml(first.message))
        failure.text = described(breaking)
    if compatible := [finding for finding in findings if finding.rating == "compatible"]:
        SubElement(case, "system-out").text = described(compatible)


def as_junit(report: Report) -> bytes:
    """Returns JUnit XML with one test case for the server as a whole, and one for each tool."""
    root, name = Element("testsuites"), for_xml(f"contract {report.server}".strip())
    suite = SubElement(root, "testsuite", name=name)
    whole = SubElement(suite, "testcase", classname=name, name="(server)")
    if report.error:
        SubElement(whole, "error", message=for_xml(report.error))
    _add_findings(whole, [finding for finding in report.findings if not finding.tool])
    for tool in report.tools:
        case = SubElement(suite, "testcase", classname=name, name=for_xml(tool.name))
        if tool.status == "not called":
            SubElement(case, "skipped", message="the tool was not called")
        _add_findings(case, [finding for finding in report.findings if finding.tool == tool.name])
    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    if report.not_checked:
        lines = (f"not checked: {what}" for what in report.not_checked)
        SubElement(suite, "system-out").text = for_xml("\n".join(lines))
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document + b"\n"
