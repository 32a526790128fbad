"""Tries a REST solution, by asking for the first pages of each listing."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import islice

from zspa.agent.connectors.base import Connector
from zspa.agent.connectors.check import Examiner, Use
from zspa.agent.connectors.rest.listing import Listing
from zspa.agent.model.tables import Selection
from zspa.kinds.examination import Examination, try_ports
from zspa.kinds.findings import Finding


class RestExaminer(Examiner):
    causes = (
        ("asks for a pause|to be left alone", "unreachable", "try again when the API's quota allows"),
        (" is 401 |refuses client_id", "not-admitted", "correct the credentials in `options.auth`"),
        (" is 403 ", "no-right", "have the solution's administrator let these credentials read it"),
        (" is (404|410) ", "missing-table", "correct `solution`, `table` or `options.path`"),
        (
            "CERTIFICATE_VERIFY_FAILED",
            "wrong-key",
            "check the URL, or name the server's authority in `options.ca_file`",
        ),
    )

    def __init__(self, connector: Connector, listing: Callable[[Selection], Listing]) -> None:
        super().__init__(connector)
        self._listing = listing

    def examine(self, use: Use) -> Iterator[Finding]:
        yield from super().examine(use)
        # Going on to a second page shows whether paging works. A listing that ends before it is checked as a whole.
        listing = self._listing(use.read)
        pages = list(islice(listing, 2))
        if listing.looks_capped:
            text = f"its listing ends after exactly {len(pages[0])} records and names no next page, so it may be capped"
            yield Finding("note", use.subject, text, "if it has more records, say in `options.paging` how to get them")

    def reach(self, examination: Examination) -> Iterator[Finding]:
        if (webhook := self._connector.options.webhook) and not examination.running:
            with ExitStack() as held:
                yield from try_ports({"options.webhook.listen": webhook.listen}, held)
