"""The ways in which well-known APIs page, name new records, delete and refuse."""

import time
from decimal import Decimal
from urllib.parse import unquote

import pytest

import zspa
from tests.agent.connectors.test_rest import EVERYONE, PEOPLE, in_turn, listed
from tests.loopback_api import HANG_UP, Reply, Store, serving_connectors
from zspa.agent.connectors.base import Faulted
from zspa.agent.connectors.check import Use
from zspa.agent.model.tables import Selection, Unreadable

BY_PAGE = {"style": "page"}
ANN = {"id": 1, "name": "Ann"}


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.rest.client.PAUSE_AFTER_FAULT_SECONDS", 0)
    monkeypatch.setattr("zspa.agent.connectors.rest.writing.PAUSES_FOR_A_WRITE_TO_SHOW", (0, 0))
    with serving_connectors() as api:
        yield api


def add(connector, row=None, selection=PEOPLE):
    with connector.transaction():
        return connector.add_rows(selection, [row or {"name": "Ann"}], ["token"])[0]


def numbered(count, **fields):
    return [{"id": number, "name": f"P{number}"} | fields for number in range(1, count + 1)]


@pytest.mark.parametrize(
    ("records", "first"),
    [
        ("value", lambda page, url: {"value": page, "@odata.nextLink": f"{url}/people?$skiptoken=a%2Fb"}),
        ("value", lambda page, url: {"value": page, "odata.nextLink": "people?$skiptoken=a%2Fb"}),
        ("d.results", lambda page, url: {"d": {"results": page, "__next": f"{url}/people?$skiptoken=a%2Fb"}}),
        ("records", lambda page, url: {"records": page, "nextRecordsUrl": "/people?$skiptoken=a%2Fb"}),
        ("results", lambda page, url: {"results": page, "paging": {"next": {"link": "?$skiptoken=a%2Fb"}}}),
    ],
    ids=["OData 4", "OData 3", "OData 2", "Salesforce", "HubSpot"],
)
def test_a_next_link_in_the_body_is_followed(api, records, first):
    connector = api.open(in_turn(first(EVERYONE[:6], api.url), {records: EVERYONE[6:]}), records=records)
    assert listed(connector) == EVERYONE
    assert (api.calls[1].path, api.calls[1].query) == ("/people", {"$skiptoken": "a/b"})


def in_pages(records, beyond, headers=None):
    def answer(call):
        page = records[(int(call.query["page"]) - 1) * 5 :][:5]
        return Reply(200, page, headers) if page else beyond

    return answer


@pytest.mark.parametrize(
    ("count", "beyond", "headers"),
    [
        (10, Reply(400, {"code": "rest_post_invalid_page_number"}), {"X-WP-TotalPages": 2}),
        (10, Reply(404, {"detail": "Invalid page."}), None),
        (3, Reply(416), None),
        (8, Reply(500), None),
        (10, Reply(204), None),
        (10, Reply(200, None), None),
        (0, Reply(204), None),
    ],
)
def test_what_comes_past_the_last_page_ends_the_listing(api, count, beyond, headers):
    assert listed(api.open(in_pages(numbered(count), beyond, headers), paging=BY_PAGE)) == numbered(count)


@pytest.mark.parametrize(
    ("beyond", "headers"),
    [
        (Reply(400), {"X-WP-TotalPages": 3}),
        (Reply(404), {"X-WP-Total": 11}),
        (Reply(422, {"message": "Only the first 10 search results are available"}), None),
        (Reply(500), None),
    ],
)
def test_an_error_where_more_records_may_be_is_no_end(api, beyond, headers):
    with pytest.raises(zspa.Unreachable):
        listed(api.open(in_pages(numbered(10), beyond, headers), paging=BY_PAGE))


@pytest.mark.parametrize("fails", [lambda page, calls: page == "2", lambda page, calls: calls > 1], ids=["one", "all"])
def test_a_404_in_the_middle_of_a_listing_is_no_end(api, fails):
    def answer(call):
        return Reply(404) if fails(call.query["page"], len(api.calls)) else in_pages(numbered(15), Reply(404))(call)

    with pytest.raises(zspa.Unreachable, match="404"):
        listed(api.open(answer, paging=BY_PAGE))


@pytest.mark.parametrize("nothing", [Reply(204), Reply(404)])
def test_a_search_may_answer_without_a_list_when_nothing_matches(api, nothing):
    connector = api.open(lambda call: nothing if call.query else EVERYONE, search={"name": "q"})
    assert connector.find(PEOPLE, ("name",), [("Nobody",)]) == []


@pytest.mark.parametrize(
    ("reply", "options", "is_pointed_out"),
    [
        (numbered(100), {}, True),
        (numbered(7), {"query": {"per_page": 7}}, True),
        (numbered(99), {}, False),
        (Reply(200, numbered(100), {"X-WP-Total": 100}), {}, False),
        ({"data": numbered(100), "has_more": False}, {"records": "data"}, False),
    ],
)
def test_check_points_out_a_first_page_that_looks_capped(api, reply, options, is_pointed_out):
    findings = list(api.open(lambda call: reply, **options).examiner().examine(Use(PEOPLE)))
    assert [(one.code, "may be capped" in one.text) for one in findings] == [("note", True)] * is_pointed_out


def test_values_are_read_and_sent_as_the_api_spells_them(api):
    value = b'{"$bytes":"12 kB","a":[1.10,12345678901234567890.12,123456789012345678901234567890]}'
    connector = api.open(lambda call: Reply(201, ANN) if call.body else b'[{"id":1,"name":%s}]' % value)
    [row] = listed(connector)
    assert row["name"] == {
        "$bytes": "12 kB",
        "a": [Decimal("1.1"), Decimal("12345678901234567890.12"), 123456789012345678901234567890],
    }
    add(connector, {"name": row["name"], "owner@odata.bind": "/users(1)"})
    assert api.calls[1].body == b'{"name":%s,"owner@odata.bind":"/users(1)"}' % value


@pytest.mark.parametrize("broken", [rb'"half \ud83d"', b'"\xff"', rb'{"in": ["\ud83d"]}'])
def test_broken_text_spoils_only_its_own_field(api, broken):
    page = b'[{"id":1,"name":%s},{"id":2,"name":"Zo\xc3\xab","other":%s},{"id":3,"name":1.10}]' % (broken, broken)
    connector = api.open(lambda call: page, item=False, update="PUT")
    first, *others = listed(connector)
    assert isinstance(first["name"], Unreadable)
    assert others == [{"id": 2, "name": "Zoë"}, {"id": 3, "name": Decimal("1.10")}]
    with pytest.raises(zspa.Rejected, match="name cannot be read"):
        connector.find(PEOPLE, ("id",), [(1,)])
    with pytest.raises(zspa.Rejected, match="other has text that is not valid"):
        connector.update_rows(PEOPLE, [((2,), {"name": "Zoe"})])


def test_an_answer_is_read_in_the_character_set_that_it_names(api):
    reply = Reply(200, b'[{"id":1,"name":"Zo\xeb"}]', {"Content-Type": "application/json; charset=ISO-8859-1"})
    assert listed(api.open(lambda call: reply)) == [{"id": 1, "name": "Zoë"}]


def test_records_with_a_missing_or_shared_key_are_listed_with_the_others(api):
    pages = [{"id": 1, "name": "a"}, {"id": 2}, {"id": 3, "name": "a"}], [{"id": 4, "name": "a"}, None], [None], []
    rows = listed(api.open(in_turn(*pages), paging=BY_PAGE), Selection("people", ("name",), ("name", "id")))
    assert [row.get("id") for row in rows] == [1, 2, 3, 4, None, None]


@pytest.mark.parametrize(("first_page_now", "names"), [([ANN], ["Ann", "Anna"]), ([{"id": 2}], ["Ann"])])
def test_two_records_with_one_key_on_two_pages_are_told_from_one_that_moved(api, first_page_now, names):
    connector = api.open(in_turn([ANN], [{"id": 3}, ANN | {"name": "Anna"}], first_page_now, []), paging=BY_PAGE)
    assert [row["name"] for row in listed(connector) if row["id"] == 1] == names
    assert [call.query["page"] for call in api.calls] == ["1", "2", "1", "3"]


def test_neither_of_two_records_with_one_key_is_written(api):
    connector = api.open(lambda call: [ANN, ANN | {"name": "Bo"}], item=False)
    with pytest.raises(zspa.Rejected, match="two records have the same id"):
        connector.update_rows(PEOPLE, [((1,), {"name": "Cy"})])


def created_at(headers, status=201):
    return lambda call: Reply(status, b"", headers) if call.body else [] if call.path == "/v1/people" else Reply(404)


@pytest.mark.parametrize(
    ("header", "location", "item", "key"),
    [
        ("Location", "people/7", None, {"id": "7"}),
        ("Location", "https://inner.invalid/v1/People/7/?x=1", None, {"id": "7"}),
        ("Location", "/v1/people/7.json", "people/{id}.json", {"id": "7"}),
        ("Location", "/v1/person?no=7", "person?no={id}", {"id": "7"}),
        ("Location", "/v1/people/a/7", None, {"site": "a", "id": "7"}),
        ("OData-EntityId", "/v1/people(00ab-12)", "people({id})", {"id": "00ab-12"}),
        ("Location", "/v1/people(guid'00ab-12')", "people(guid'{id}')", {"id": "00ab-12"}),
        ("Location", "/v1/people(7L)", "people({id})", {"id": "7"}),
        ("Location", "/v1/people(%27O%27%27Brien,%20(A)%27)", "people('{id}')", {"id": "O'Brien, (A)"}),
        ("Location", "/v1/people(id=7,site='a')", "people(site='{site}',id={id})", {"site": "a", "id": "7"}),
    ],
)
def test_the_address_of_a_new_record_gives_its_key(api, header, location, item, key):
    connector = api.open(created_at({header: location}, 204), f"{api.url}/v1", item=item)
    assert add(connector, selection=Selection("people", tuple(key), (*key, "name"))) == tuple(key.values())


@pytest.mark.parametrize(
    "location", ["/v1/jobs/7", "/v1/people", "/v1/people/7/status", "/v1/imports/people/7", "/v1/jobs(7)", "http://["]
)
def test_any_other_address_gives_no_key(api, location):
    with pytest.raises(zspa.Uncertain, match="does not name"):
        add(api.open(created_at({"Location": location}), f"{api.url}/v1"))


def test_a_new_key_is_spelled_as_its_record_spells_it(api):
    connector = api.open(lambda call: Reply(201, b"", {"Location": "/people/AB"}) if call.body else {"id": "ab"})
    assert add(connector) == ("ab",)


def test_an_odata_record_is_updated_under_its_quoted_key_and_never_created(api):
    record = {"@odata.etag": 'W/"1"', "id": "O'Brien", "name": "Ann"}
    connector = api.open(lambda call: record.update(call.json) if call.body else record, item="people('{id}')")
    connector.update_rows(PEOPLE, [(("O'Brien",), {"name": "Bo"})])
    [write] = [call for call in api.calls if call.body]
    assert (unquote(write.path), write.headers["If-Match"]) == ("/people('O''Brien')", "*")


@pytest.mark.parametrize(
    ("reply", "row"),
    [
        (Reply(202, {"id": 1, "status": "queued"}), {"name": "Bo"}),
        (Reply(202, None, {"Location": "/jobs/1"}), {"name": "Ann"}),
        (Reply(202, None), {"id": 2, "name": "Bo"}),
        (Reply(200, {"id": "request-9", "status": "queued"}), {"name": "Bo"}),
        (Reply(200, {"success": False}), {"id": 2, "name": "Bo"}),
        (Reply(200, {"success": False}), {"id": 1, "name": "Bo"}),
    ],
)
def test_an_add_that_does_not_show_is_uncertain(api, reply, row):
    store = Store([ANN])
    with pytest.raises(zspa.Uncertain):
        add(api.open(lambda call: reply if call.body else store(call)), row)


def test_an_accepted_add_counts_once_its_record_is_there(api):
    store = Store()
    connector = api.open(lambda call: Reply(202, None, {"Location": "/people/1"}) if call.body else store(call))
    connector._client.stopping.wait = lambda seconds: store.records.update({"1": ANN})
    assert add(connector) == (1,)


def test_a_queued_add_gets_a_moment_before_a_search_misses_it(api, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.rest.writing.PAUSES_FOR_A_WRITE_TO_SHOW", (60,))
    store = Store()
    connector = api.open(lambda call: Reply(202) if call.body else store(call))
    connector._client.stopping.wait = lambda seconds: store.records.update({"1": ANN})
    with pytest.raises(zspa.Uncertain):
        add(connector)
    assert connector.find(PEOPLE, ("name",), [("Bo",)]) == [] and not store.records
    assert connector.find(PEOPLE, ("name",), [("Ann",)]) == [ANN]


def test_the_idempotency_key_is_the_same_for_a_retry_and_another_for_another_table(api):
    connector = api.open(Store(), idempotency_header="Once")
    for table in "people", "people", "leads":
        add(connector, selection=Selection(table, ("id",), ("id", "name")))
    first, again, elsewhere = (call.headers["Once"] for call in api.calls if call.body)
    assert first == again != elsewhere


WRITES = {
    "PATCH": lambda connector: connector.update_rows(PEOPLE, [((1,), {"name": "Bo"})]),
    "DELETE": lambda connector: connector.delete_rows(PEOPLE, [(1,)]),
}


def failing(method, reply):
    store = Store([dict(ANN)])
    return lambda call: reply if call.method == method else store(call)


@pytest.mark.parametrize("method", WRITES)
@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (Reply(200, {"success": False}), zspa.Rejected),
        (Reply(403, {"message": "you may not change the field quota"}), zspa.Rejected),
        *[(Reply(status), Faulted) for status in (202, 401, 423, 503)],
        (HANG_UP, Faulted),
    ],
)
def test_a_write_that_did_not_happen_may_be_that_records_fault(api, method, reply, error):
    with pytest.raises(error):
        WRITES[method](api.open(failing(method, reply)))


@pytest.mark.parametrize("status", [400, 402, 409])
def test_a_refusal_that_the_listing_gets_too_is_an_outage(api, status):
    with pytest.raises(zspa.Unreachable) as failure:
        add(api.open(lambda call: Reply(status)))
    assert not isinstance(failure.value, zspa.Uncertain)


@pytest.mark.parametrize(
    ("stored", "sent"),
    [
        ("+4755501", "+47 555 01"),
        ("ann@x", " Ann@X"),
        ("1.24", Decimal("1.235")),
        ("", None),
        (True, 1),
        ("2024-03-04T09:00:00Z", "2024-03-04 10:00:00.5+01:00"),
        ({"rendered": "<p>Ann</p>"}, "Ann"),
    ],
)
def test_an_update_that_the_api_tidies_into_the_old_value_is_no_fault(api, stored, sent):
    api.open(lambda call: {"id": 1, "name": stored}).update_rows(PEOPLE, [((1,), {"name": sent})])
    assert [call.method for call in api.calls] == ["GET", "PATCH", "GET"]


@pytest.mark.parametrize("mark", [{"status": "trash"}, {"status": "canceled"}, {"archived": True}])
def test_a_delete_that_only_marks_its_record_has_happened(api, mark):
    store = Store([dict(ANN)])
    WRITES["DELETE"](api.open(lambda call: store.records["1"].update(mark) if call.method == "DELETE" else store(call)))
    assert [call.method for call in api.calls].count("DELETE") == 1


def test_checking_a_write_costs_no_further_request(api):
    connector = api.open(Store([dict(ANN)]))
    with connector.transaction():
        connector.find(PEOPLE, ("id",), [(1,)])
        WRITES["PATCH"](connector)
        assert connector.find(PEOPLE, ("id",), [(1,)]) == [{"id": 1, "name": "Bo"}]
    assert [call.method for call in api.calls] == ["GET", "PATCH", "GET"]


def test_a_failure_marks_the_key_in_its_address_as_private(api):
    with pytest.raises(Faulted) as failure:
        api.open(lambda call: [] if call.path == "/people" else Reply(500)).find(PEOPLE, ("id",), [("ann@x",)])
    assert "people/ann%40x" in failure.value.private and "people/ann%40x" in str(failure.value)


@pytest.mark.parametrize(
    ("body", "headers", "seconds"),
    [
        ({}, {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 1_000_000_030, "Date": "9 Sep 2001 01:46:40 GMT"}, 30),
        ({}, {"RateLimit-Remaining": 0, "RateLimit-Reset": 30}, 30),
        ({"message": "You have exceeded a secondary rate limit."}, {}, 1),
        ({"error": {"errors": [{"reason": "userRateLimitExceeded"}]}}, {}, 1),
        ({"error": {"errors": [{"reason": "quotaExceeded"}]}}, {}, 1),
        ([{"errorCode": "REQUEST_LIMIT_EXCEEDED"}], {}, 1),
    ],
)
def test_a_403_for_a_quota_is_a_wait(api, body, headers, seconds):
    connector, pauses = api.open(in_turn(Reply(403, body, headers), Reply(201, ANN), ANN)), []
    connector._client.stopping.wait = pauses.append
    assert add(connector) == (1,)
    assert pauses[0] == pytest.approx(seconds, rel=0.9)


@pytest.mark.parametrize("reset", [None, 3600])
def test_a_quota_that_stays_spent_is_an_outage(api, reset):
    headers = reset and {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + reset}
    connector = api.open(lambda call: Reply(403, {"message": "API rate limit exceeded"}, headers))
    connector._client.stopping.wait = lambda seconds: False
    with pytest.raises(zspa.Unreachable) as failure:
        add(connector)
    assert not isinstance(failure.value, zspa.Uncertain) and len(api.calls) == (1 if reset else 5)


def lacking(others, reply):
    """An API that lists `others`, and answers `reply` for record 0."""
    return lambda call: others if call.path == "/people" else reply


OPEN = numbered(7, status="open", archived=False)
FULL_PAGE = numbered(50, status="open")
ZERO = {"id": 0, "name": "Zero", "status": "open", "archived": False}


@pytest.mark.parametrize(
    ("others", "reply", "query", "departure"),
    [
        (OPEN, Reply(404), {}, "deleted"),
        (OPEN, Reply(204), {}, "deleted"),
        (OPEN, {"id": 0, "deleted": True}, {}, "deleted"),
        (FULL_PAGE, ZERO | {"status": "trash"}, {}, "deleted"),
        (OPEN, ZERO | {"deleted_at": "2024-03-04T10:00:00Z"}, {}, "deleted"),
        (OPEN, OPEN[0], {}, "deleted"),
        (OPEN, ZERO | {"archived": True}, {}, "unlisted"),
        (OPEN, ZERO | {"status": "draft"}, {}, "unlisted"),
        (OPEN, Reply(401), {}, "unlisted"),
        (OPEN, Reply(500), {}, "unlisted"),
        (OPEN, ZERO, {"view": "mine"}, "unlisted"),
        (FULL_PAGE, ZERO | {"status": "closed"}, {"status": "open"}, "unlisted"),
        (FULL_PAGE, ZERO | {"status": "closed"}, {"$filter": "status eq 'open'"}, "unlisted"),
        (FULL_PAGE, ZERO | {"status": "closed"}, {"view": "current"}, "unlisted"),
        (FULL_PAGE, ZERO, {"view": "current"}, None),
        ([*OPEN, ZERO], ZERO, {"view": "mine"}, None),
        ([*OPEN, ZERO | {"deleted": True}], ZERO | {"deleted": True}, {}, None),
        ([*OPEN, ZERO], Reply(500), {}, None),
        (OPEN, ZERO | {"deleted_at": "0001-01-01T00:00:00Z"}, {"per_page": 100}, None),
        (OPEN, ZERO, {"filter[status]": "open"}, None),
        (FULL_PAGE, ZERO | {"status": "closed"}, {}, None),
    ],
)
def test_a_record_that_a_listing_lacked_has_gone_only_if_something_explains_it(api, others, reply, query, departure):
    assert api.open(lacking(others, reply), query=query).departures(PEOPLE, [(0,)]).get("0") == departure


@pytest.mark.parametrize(("parameter", "departure"), [("view=mine", "unlisted"), ("auth_token=x", None)])
def test_a_filter_in_the_solutions_url_explains_an_absence_too(api, parameter, departure):
    connector = api.open(lacking(OPEN, ZERO), url=f"{api.url}?{parameter}")
    assert connector.departures(PEOPLE, [(0,)]).get("0") == departure


@pytest.mark.parametrize(
    ("fields", "is_found"),
    [({"deleted": True}, False), ({"status": "trash"}, False), ({"status": "closed"}, True), ({"archived": 1}, True)],
)
def test_a_linked_record_is_found_outside_the_listing_unless_it_is_deleted(api, fields, is_found):
    connector = api.open(lacking(OPEN, ZERO | fields), query={"status": "open"})
    assert bool(connector.find(PEOPLE, ("id",), [(0,)])) == is_found
    assert connector.find(Selection("people", ("id",), ("id", *fields)), ("id",), [(0,)]) == [{"id": 0} | fields]
