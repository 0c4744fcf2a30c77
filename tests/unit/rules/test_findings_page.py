from ansible_collections.gpurig.llm.plugins.module_utils.rules.judge import RULES

from tools import findings_page


def test_the_page_is_current():
    assert findings_page.PAGE.read_text() == findings_page.page(), "Run: python tools/findings_page.py"
    assert findings_page.CODES.read_text() == findings_page.codes()


def test_every_rule_is_listed_under_its_own_name():
    assert set(findings_page.descriptions()) >= {rule.__name__ for rule in RULES}
