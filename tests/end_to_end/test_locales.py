"""Commands print the same text in every locale."""

import json
from xml.etree import ElementTree

import pytest

# A right-to-left mark and a line separator are among what must not reach a terminal as it is.
TEXT = "Zoë 美咲 😀 \u202e\u2028"
ECHO = """
import zspa

class Echo(zspa.Service):
    async def answer(self, request):
        return request.data
"""
LOCALES = {
    "ascii": {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
    "latin-1": {"PYTHONIOENCODING": "latin-1"},
}


@pytest.mark.parametrize("locale", LOCALES)
def test_xml_and_json_parse_to_the_text_that_was_sent(site, locale):
    (site.folder / "echo.py").write_text(ECHO)
    site.configure('[broker.bus]\n[router.desk]\nservices.echo = {}\n[service.echo]\nclass = "echo:Echo"')
    site.run()
    site.env |= LOCALES[locale]
    request = f"<request><service>echo</service><client>1</client><requestData>{TEXT}</requestData></request>"
    printed = site.node("call", "--xml", "-", stdin=request).stdout
    assert ElementTree.fromstring(printed).findtext("responseData") == TEXT
    assert json.loads(site.node("call", "echo", TEXT, "--client", "1", "--json").stdout)["data"] == TEXT
    assert "'Zoë'" in site.node("status", "Zoë", status=2).stderr
