"""For the tests of `zspa-node check`."""


def faults(site, *arguments, status=0):
    """What `check` finds wrong. Each must say what to do."""
    found = [each for each in site.json("check", *arguments, status=status) if each["code"] != "ok"]
    assert all(each["text"] and each["advice"] for each in found), found
    return [each for each in found if each["code"] != "note"]
