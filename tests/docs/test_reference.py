"""The manual names every command, option, setting and variable that the code has."""

import pkgutil
import re
from importlib import import_module

import pytest

import brokers
import zspa
from tests.docs.commands import COMMANDS, options_of
from tests.docs.pages import PAGES, ROOT, links, sections, spans
from zspa.kinds.registry import kind_names
from zspa.kinds.settings import Settings

DOCS = ROOT / "docs"
# Where each model's own keys are listed. Those that it inherits are listed with their model.
HOMES = {
    "actors.md#an-actor-in-a-file": "ActorSettings RestartSettings",
    "agents.md#the-agents-table": "AgentSettings",
    "agents.md#publishing": "Publish PublishedChildren",
    "agents.md#receiving": "Receive ReceivedChildren",
    "broker.md#settings-and-limits": "BrokerSettings TopicSettings",
    "configuration.md#every-setting": "TrustingSettings",
    "csv.md#csv-files": "CsvOptions",
    "rest.md#rest-apis": "RestOptions Resource Paging Credentials Webhook",
    "engines.md#settings": "DomainSettings",
    "engines.md#the-bridge": "BridgeSettings",
    "hub.md#the-hub": "HubSettings",
    "hub.md#registration": "RegistrationSettings",
    "hub.md#workbenches": "WorkbenchSettings",
    "hub.md#parallel-sessions": "ExecutorSettings ParallelSettings Scenario Call",
    "running.md#restarts": "RunSettings",
    "running.md#metrics-and-health": "MetricsSettings",
    "services.md#routername": "RouterSettings ListedCaller ListedService",
    "services.md#servicename": "PartySettings RoutedSettings ProviderSettings ServiceSettings",
    "services.md#proxyname": "ProxySettings CachedService",
    "trust.md#secret-stores": "SecretsSettings",
}


def own_keys():
    """By the name of each model that has any."""
    for package in zspa, brokers:
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if re.search("settings|options|scenario|secrets", module.name):
                import_module(module.name)
    models, keys = [Settings], {}
    for model in models:
        models += model.__subclasses__()
        own = {field.alias or name for name, field in model.model_fields.items() if name in model.__annotations__}
        if own and model.__module__.startswith(("zspa.", "brokers.")):
            keys[model.__name__] = own
    return keys


def test_every_setting_is_named_where_the_list_of_tables_points():
    keys, omitted = own_keys(), []
    for home, models in HOMES.items():
        page, _, anchor = home.partition("#")
        named = {word for span in spans(sections(DOCS / page)[anchor]) for word in re.findall(r"\w+", span)}
        omitted += [f"{home}: {key}" for model in models.split() for key in sorted(keys.pop(model) - named)]
    assert (omitted, list(keys)) == ([], [])
    index = sections(DOCS / "configuration.md")["every-setting"]
    assert HOMES.keys() - set(links(index)) == {"configuration.md#every-setting"}
    assert [kind for kind in kind_names() if f"[{kind}.NAME]" not in spans(index)] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_is_listed_with_just_its_options(command):
    listing = sections(DOCS / "commands.md")["every-command"]
    [synopsis] = [span for span in spans(listing) if span.startswith(f"{command} ")]
    for group, options in re.findall(r"^([A-Z]+) is any of (.*)", listing, re.MULTILINE):
        synopsis = synopsis.replace(group, options)
    assert set(re.findall(r"--[a-z-]+", synopsis)) == options_of(command)


def test_every_variable_of_the_environment_is_named():
    sources = [path.read_text() for package in ("zspa", "brokers") for path in (ROOT / package).rglob("*.py")]
    variables = set(re.findall(r"\bZSPA_[A-Z_]+", "".join(sources)))
    assert variables - set(re.findall(r"ZSPA_[A-Z_]+", "".join(page.read_text() for page in PAGES))) == set()
