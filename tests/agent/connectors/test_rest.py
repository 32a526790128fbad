import base64
import gzip
import ssl
from contextlib import closing
from urllib.parse import parse_qsl

import pytest
import trustme

import zspa
from tests.agent.world import PEOPLE as TABLE
from tests.agent.world import insert, publishes, receives
from tests.loopback_api import HANG_UP, Reply, Store, serving, serving_connectors
from zspa.agent.connectors.base import Solution, open_connector
from zspa.agent.model.tables import Selection

PEOPLE = Selection("people", ("id",), ("id", "name"))
EVERYONE = [{"id": number, "name": f"Person {number}"} for number in range(1, 11)]


@pytest.fixture
def api():
    with serving_connectors() as api:
        yield api


def listed(connector, selection=PEOPLE):
    return [row for page in connector.pages(selection) for row in page]


def in_turn(*replies):
    turns = iter(replies)
    return lambda call: next(turns)


def basic(text):
    return "Basic " + base64.b64encode(text.encode()).decode()


def paged(style):
    def answer(call):
        start = (int(call.query["page"]) - 1) * 3 if style == "page" else int(call.query.get("from", 0))
        following = start + 3 if start + 3 < len(EVERYONE) else None
        url = following and f"/people?from={following}"
        meta = {"cursor": {"next": following}, "url": {"next": url}}.get(style)
        links = {"Link": f'<{url}>; rel="next"'} if style == "link" and url else {}
        return Reply(200, {"data": EVERYONE[start : start + 3], "meta": meta}, links)

    return answer


PAGINGS = {
    "link": {},
    "url": {"next": "meta.next"},
    "page": {"style": "page"},
    "offset": {"style": "offset", "parameter": "from"},
    "cursor": {"style": "cursor", "parameter": "from", "next": "meta.next"},
}


@pytest.mark.parametrize("style", PAGINGS)
def test_every_page_is_read(api, style):
    assert listed(api.open(paged(style), records="data", paging=PAGINGS[style])) == EVERYONE


@pytest.mark.parametrize("style", PAGINGS)
@pytest.mark.parametrize(
    "failure",
    [Reply(500), Reply(404), Reply(302, None, {"Location": "/login"}), HANG_UP, {"error": "busy"}, b'{"data": [{"id"'],
    ids=["500", "404", "redirect", "hang-up", "error inside 200", "cut off"],
)
def test_a3_a_listing_whose_third_page_fails_is_not_whole(api, style, failure):
    def answer(call):
        return failure if len(api.calls) == 3 else paged(style)(call)

    with pytest.raises(zspa.Unreachable):
        listed(api.open(answer, records="data", paging=PAGINGS[style]))


@pytest.mark.parametrize(
    ("reply", "options", "cause"),
    [
        (Reply(200, EVERYONE, {"X-Total-Count": 25}), {}, "counts 25 records, but 10 came"),
        ({"data": EVERYONE, "n": 25}, {"records": "data", "paging": {"total": "n"}}, "counts 25"),
        ({"data": EVERYONE, "meta": {"totalCount": 25}}, {"records": "data"}, "counts 25"),
        ({"data": EVERYONE, "has_more": True}, {"records": "data"}, "promises more in 'has_more'"),
        ({"data": EVERYONE, "nextPage": "b"}, {"records": "data", "paging": PAGINGS["cursor"]}, "promises more"),
        ({"data": EVERYONE, "meta": {"next": "b"}}, {"records": "data", "paging": PAGINGS["cursor"]}, "in a circle"),
        (EVERYONE, {"paging": {"style": "page"}}, "repeats the first page"),
        ({"result": {"items": EVERYONE}}, {}, 'set options.records = "result.items"'),
        (Reply(200, EVERYONE, {"X-WP-Total": 25}), {}, "counts 25"),
        (Reply(200, EVERYONE, {"X-WP-TotalPages": 3}), {}, "counts 3 pages, but 1 came"),
        (Reply(206, EVERYONE, {"Content-Range": "0-9/25"}), {}, "counts 25"),
        ({"value": EVERYONE, "@odata.count": 25}, {"records": "value"}, "counts 25"),
        ({"d": {"results": EVERYONE, "__count": "25"}}, {"records": "d.results"}, "counts 25"),
        ({"results": EVERYONE, "count": 25}, {"records": "results"}, "counts 25"),
        ({"data": EVERYONE, "info": {"more_records": True}}, {"records": "data"}, "promises more"),
        ({"data": None, "errors": ["busy"]}, {"records": "data"}, "not a list of records"),
        ([{"name": "Nobody"}], {}, "a record without id"),
        (b"[" * 100_000, {}, "not JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a3_a_listing_that_may_lack_records_is_refused_with_the_cause(api, reply, options, cause):
    with pytest.raises((zspa.Unreachable, zspa.ConfigError), match=cause):
        listed(api.open(lambda call: reply, **options))


def test_the_cursor_may_be_the_key_of_a_pages_last_record(api):
    paging = {"style": "cursor", "parameter": "after", "next": "-1.id"}
    assert listed(api.open(lambda call: EVERYONE[int(call.query.get("after", 0)) :][:3], paging=paging)) == EVERYONE


def test_part_of_a_list_is_read_but_never_written(api):
    connector = api.open(lambda call: {"id": 1, "phones": ["5", "6"]})
    assert connector.find(Selection("people", ("id",), ("id", "phones.1")), ("id",), [(1,)]) == [
        {"id": 1, "phones.1": "6"}
    ]
    with pytest.raises(zspa.Rejected, match="written whole"):
        connector.update_rows(PEOPLE, [((1,), {"phones.1": "7"})])


def test_a_record_that_slips_onto_the_next_page_is_listed_once(api):
    assert listed(api.open(in_turn(EVERYONE[:6], EVERYONE[5:], []), paging={"style": "page"})) == EVERYONE


def test_an_answer_past_the_limit_is_refused(api, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.rest.client.MAX_ANSWER_BYTES", 2**20)
    with pytest.raises(zspa.Unreachable, match="past 1 MiB"):
        listed(api.open(lambda call: Reply(200, gzip.compress(b" " * 2**21), {"Content-Encoding": "gzip"})))


@pytest.mark.parametrize(
    ("auth", "header", "value"),
    [
        ({"bearer": "t0ken\n"}, "Authorization", "Bearer t0ken"),
        ({"user": "zoë", "password": "a:b"}, "Authorization", basic("zoë:a:b")),
        ({"header": "X-Api-Key", "value": "k3y"}, "X-Api-Key", "k3y"),
    ],
)
def test_credentials_go_with_every_request(api, auth, header, value):
    listed(api.open(paged("link"), records="data", auth=auth))
    assert [call.headers[header] for call in api.calls] == [value] * 4


@pytest.mark.parametrize("secret_in_form", [False, True])
def test_an_oauth_token_is_fetched_once_and_again_when_it_has_expired(api, secret_in_form):
    tokens = []

    def answer(call):
        if call.path != "/token":
            return EVERYONE if call.headers["Authorization"] == f"Bearer {tokens[-1]}" else Reply(401)
        form = dict(parse_qsl(call.body.decode()))
        known = (
            form.get("client_secret") == "s+" if secret_in_form else call.headers["Authorization"] == basic("c:s%2B")
        )
        if not known or (form["grant_type"], form["scope"]) != ("client_credentials", "read"):
            return Reply(401)
        tokens.append(f"token-{len(tokens)}")
        return {"access_token": tokens[-1]}

    auth = {"token_url": f"{api.url}/token", "client_id": "c", "client_secret": "s+", "token_form": {"scope": "read"}}
    connector = api.open(answer, auth=auth)
    assert listed(connector) == listed(connector) == EVERYONE and len(tokens) == 1
    tokens.append("the first has expired")
    assert listed(connector) == EVERYONE and len(tokens) == 3
    with pytest.raises(zspa.ConfigError, match="refuses client_id"):
        listed(api.open(answer, auth=auth | {"client_secret": "wrong"}))


def test_refused_credentials_stop_the_agent_and_are_not_repeated(api):
    url = api.url.replace("//", "//ann:hunter2@") + "/v1?api_key=hunter3"
    with pytest.raises(zspa.ConfigError, match=r"options\.auth: .*/v1/people is 401") as refusal:
        listed(api.open(lambda call: Reply(401), url))
    assert "hunter" not in str(refusal.value)
    assert (api.calls[0].headers["Authorization"], api.calls[0].query) == (basic("ann:hunter2"), {"api_key": "hunter3"})


@pytest.mark.parametrize(("status", "header", "form"), [(200, "Link", "<{}>; rel=next"), (307, "Location", "{}")])
def test_credentials_never_follow_a_link_to_another_server(api, status, header, form):
    with serving(lambda call: []) as other, pytest.raises(zspa.Unreachable, match=other.url):
        listed(api.open(lambda call: Reply(status, [], {header: form.format(other.url)}), auth={"bearer": "t"}))
    assert other.calls == []


def test_a_certificate_is_checked_against_the_named_authority(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with serving(lambda call: EVERYONE, context) as api:
        with closing(open_connector(Solution(api.url, tmp_path, options={"ca_file": "ca.pem"}))) as trusting:
            assert listed(trusting) == EVERYONE
        with pytest.raises(zspa.Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            listed(open_connector(Solution(api.url, tmp_path)))


@pytest.mark.parametrize(
    "headers",
    [{"Retry-After": 30}, {"Retry-After": "Mon, 01 Jan 2001 00:00:30 GMT", "Date": "Mon, 01 Jan 2001 00:00:00 GMT"}],
)
def test_a_listing_pauses_for_retry_after_and_keeps_its_place(api, headers):
    def answer(call):
        return Reply(429, None, headers) if len(api.calls) == 4 else paged("link")(call)

    connector, pauses = api.open(answer, records="data"), []
    connector._client.stopping.wait = pauses.append
    assert listed(connector) == EVERYONE and len(api.calls) == 5
    assert pauses == [pytest.approx(30, abs=10)]


def test_a7_nothing_is_sent_during_a_long_retry_after(api):
    connector = api.open(lambda call: Reply(503, None, {"Retry-After": 3600}))
    for _ in range(2):
        with pytest.raises(zspa.Unreachable, match="left alone") as failure:
            connector.add_rows(PEOPLE, [{"name": "Ann"}], ["t"])
    assert len(api.calls) == 1 and not isinstance(failure.value, zspa.Uncertain)


@pytest.mark.parametrize(
    ("reply", "error", "cause"),
    [
        (Reply(422, {"name": "is taken"}), zspa.Rejected, '422.*"is taken"'),
        (Reply(502), zspa.Uncertain, "502"),
        (HANG_UP, zspa.Uncertain, "no whole answer"),
        (Reply(201, {"ok": True}), zspa.Uncertain, "does not name the new record's id"),
    ],
)
def test_a6_a8_a_failed_add_is_sent_once_and_says_whether_it_may_have_happened(api, reply, error, cause):
    with pytest.raises(error, match=cause):
        api.open(lambda call: reply).add_rows(PEOPLE, [{"name": "Ann"}], ["t"])
    assert [call.method for call in api.calls].count("POST") == 1


def test_an_add_carries_its_token_and_finds_its_key_in_the_location(api):
    connector = api.open(
        lambda call: Reply(201, b"", {"Location": "/people/a%2Fb"}), idempotency_header="Once", wrap="p"
    )
    assert connector.add_rows(PEOPLE, [{"name.first": "Ann"}], ["t1"]) == [("a/b",)]
    assert api.calls[0].headers["Once"] and api.calls[0].json == {"p": {"name": {"first": "Ann"}}}
    assert connector.idempotent_adds


@pytest.mark.parametrize(("method", "also"), [("PATCH", {}), ("PUT", {"id": 1, "name": "Ann"})])
def test_updating_a_nested_field_keeps_what_is_beside_it(api, method, also):
    stored = {"id": 1, "name": "Ann", "home": {"city": "Oslo", "zip": "0171"}}

    def answer(call):
        stored.update(call.json if call.body else {})
        return {"person": stored}

    connector = api.open(answer, tables={"people": {"record": "person", "update": method}})
    connector.update_rows(PEOPLE, [((1,), {"home.city": "Bergen"})])
    writes = [(call.method, call.json) for call in api.calls if call.body]
    assert writes == [(method, also | {"home": {"city": "Bergen", "zip": "0171"}})]


def test_a12_null_and_absent_stay_apart_in_nested_fields(api):
    documents = [{"id": 1, "home": {"city": "Oslo", "zip": "1"}}, {"id": 2, "home": None}, {"id": 3, "home": {}}]
    rows = listed(api.open(lambda call: documents), Selection("people", ("id",), ("id", "home.city")))
    assert rows == [{"id": 1, "home.city": "Oslo"}, {"id": 2, "home.city": None}, {"id": 3}]


def test_keys_and_searched_values_stay_text_in_a_url(api):
    options = {"item": "people/{id}.json", "search": {"name": "filter[name]"}}
    connector = api.open(lambda call: [] if call.path == "/people" else Reply(204), **options)
    connector.delete_rows(PEOPLE, [("../admin?x=1#ü",)])
    connector.find(PEOPLE, ("name",), [("a&b=c+d",)])
    assert [(call.path, call.query) for call in api.calls if call.method == "DELETE" or call.query] == [
        ("/people/..%2Fadmin%3Fx%3D1%23%C3%BC.json", {}),
        ("/people", {"filter[name]": "a&b=c+d"}),
    ]
    for key in "..", "":
        with pytest.raises(zspa.Rejected, match="cannot be part of a URL"):
            connector.delete_rows(PEOPLE, [(key,)])


def test_a3_an_api_without_urls_for_single_records_loses_none(api):
    connector = api.open(lambda call: EVERYONE if call.path == "/people" else Reply(404))
    assert connector.find(PEOPLE, ("id",), [(3,)]) == [EVERYONE[2]]
    with pytest.raises(zspa.Rejected, match="though the record is listed"):
        connector.delete_rows(PEOPLE, [(3,)])


def test_a4_a_large_table_is_listed_once_for_many_matches_and_again_after_an_uncertain_add(api, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.rest.collection._INDEX_LIFE_IN_LISTINGS", 10**6)
    store = Store({"id": number, "name": f"P{number}"} for number in range(1, 601))
    connector = api.open(store, paging={"style": "offset"})
    connector.find(PEOPLE, ("name",), [("P1",)])
    api.calls.clear()
    connector.add_rows(PEOPLE, [{"name": "Ann"}], ["t"])
    assert [row["id"] for row in connector.find(PEOPLE, ("name",), [("P7",), ("Ann",), ("Bo",)])] == [7, 601]
    assert [call.path for call in api.calls if call.method == "GET"].count("/people") == 0
    api.answer = lambda call: store(call) and HANG_UP
    with pytest.raises(zspa.Uncertain):
        connector.add_rows(PEOPLE, [{"name": "Bo"}], ["u"])
    api.answer = store
    assert connector.find(PEOPLE, ("name",), [("Bo",)]) == [{"id": 602, "name": "Bo"}]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"query": {"_page": 1, "_limit": 3}},
        {"query": {"_limit": 3}, "paging": {"style": "page", "parameter": "_page"}},
        {"query": {"_limit": 3}, "paging": {"style": "offset", "parameter": "_start"}},
    ],
    ids=["unpaged", "link", "page", "offset"],
)
def test_json_server_is_listed_and_searched(api, json_server, options):
    connector = api.open(None, json_server(people=EVERYONE).url, search={"name": "name"}, **options)
    assert listed(connector) == EVERYONE
    assert connector.find(PEOPLE, ("name",), [("Person 8",)]) == [EVERYONE[7]]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"auth": {"user": "ann"}}, "options.auth: give bearer; user and password"),
        ({"auth": {"bearer": "hunter\n2"}}, "options.auth.bearer: .*one line"),
        ({"paging": {"style": "cursor"}}, "options.paging: say where"),
        ({"tables": {"people": {"pth": "x"}}}, "options.tables.people.pth: unknown key; did you mean 'path'"),
        ({"webhook": {"listen": "127.0.0.1:1", "secret": "hunter2"}}, "options.webhook.secret: .*16"),
    ],
)
def test_a_wrong_option_is_named_without_its_value(api, options, cause):
    with pytest.raises(zspa.ConfigError, match=cause) as mistake:
        api.open(None, **options)
    assert "hunter" not in str(mistake.value)


@pytest.fixture
def shop(api, world, monkeypatch):
    """An API that follows the table of the agent `crm`, and answers 500 to the calls for which `shop.fails`."""
    monkeypatch.setattr("zspa.agent.connectors.rest.client.PAUSE_AFTER_FAULT_SECONDS", 0)
    store = Store()
    store.fails = lambda call: False
    api.answer = lambda call: Reply(500, "oops") if store.fails(call) else store(call)
    world.add("crm", TABLE + insert("ann", "bo", "cy"), publishes("people"))
    store.agent = world.add("shop", "", f'solution = "{api.url}"\n' + receives("people", 'match = ["email"]'))
    world.settle()
    return store


def emails(shop):
    return sorted(record["email"] for record in shop.records.values())


@pytest.mark.parametrize(
    ("edit", "method", "part"),
    [
        (insert("odd"), "POST", b"odd"),
        ("UPDATE people SET email = 'odd' WHERE id = 1;", "PATCH", b"odd"),
        ("UPDATE people SET email = 'odd' WHERE id = 1;", "GET", b"/1"),
        ("DELETE FROM people WHERE id = 1;", "DELETE", b"/1"),
    ],
)
def test_a8_a_record_that_always_gets_a_500_is_dead_lettered_once_a_later_one_lands(world, shop, edit, method, part):
    shop.fails = lambda call: call.method == method and part in call.path.encode() + call.body
    world.members["crm"].edit(edit)
    with pytest.raises(zspa.Unreachable, match="500"):
        world.settle()
    world.members["crm"].edit(insert("di"))
    world.settle()
    [reason] = shop.agent.reasons
    assert "500 Internal Server Error" in reason and emails(shop) == ["ann", "bo", "cy", "di"]

    shop.fails = lambda call: False
    shop.agent.replay()
    world.settle()
    assert emails(shop) == [email for (email,) in world.members["crm"].query("SELECT email FROM people ORDER BY 1")]


@pytest.mark.parametrize("works", [(), ("GET",)], ids=["down", "read-only"])
def test_a7_an_api_that_answers_500_to_every_record_is_waited_for(world, shop, works):
    shop.fails = lambda call: call.method not in works
    world.members["crm"].edit("UPDATE people SET email = email || '!';" + insert("di"))
    for _ in range(8):
        with pytest.raises(zspa.Unreachable, match="500"):
            world.settle()
    shop.fails = lambda call: False
    world.settle()
    assert emails(shop) == ["ann!", "bo!", "cy!", "di"] and not shop.agent.dead and not shop.agent.held()


def test_a7_a_passing_500_costs_no_dead_letter(world, shop):
    faults = iter([True, False, True])
    shop.fails = lambda call: call.method == "POST" and next(faults, False)
    world.members["crm"].edit(insert("di", "ed"))
    world.settle()
    assert emails(shop) == ["ann", "bo", "cy", "di", "ed"] and not shop.agent.dead


def test_a8_a_404_to_an_add_is_about_the_record_unless_the_listing_gets_it_too(api):
    connector = api.open(lambda call: [] if call.method == "GET" else Reply(404, "no such company"))
    with pytest.raises(zspa.Rejected, match="no such company"):
        connector.add_rows(PEOPLE, [{"name": "Ann"}], ["t"])
    api.answer = lambda call: Reply(404)
    with pytest.raises(zspa.Unreachable, match="404"):
        connector.add_rows(PEOPLE, [{"name": "Ann"}], ["t"])
