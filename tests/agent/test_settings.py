from zspa.agent.runtime.kind import AgentKind


def test_a_topic_needs_trust_only_in_the_domain_where_it_is_sealed():
    publish = [
        {"object": "Price", "topic": "hq/prices", "fields": ["amount"]},
        {"object": "Price", "topic": "public/prices", "fields": ["amount"], "seal": False},
    ]
    settings = AgentKind.model_validate({"solution": "sqlite:///shop.db", "publish": publish})
    assert [need.domain for need in settings.needs() if settings.needs_trust(need)] == ["hq"]
