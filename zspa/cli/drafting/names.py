"""Which names mean the same thing."""

import re
from collections.abc import Iterable
from functools import lru_cache

_SAME_FIELDS = (
    "email mail emailaddress",
    "phone telephone tel phonenumber",
    "mobile cell cellphone mobilephone",
    "firstname givenname forename",
    "lastname surname familyname",
    "name fullname displayname",
    "company companyname organisation organization",
    "street streetaddress address addressline1 address1",
    "city town place locality",
    "state province region",
    "postcode postalcode zip zipcode",
    "amount total totalamount sum",
    "price unitprice",
    "quantity qty",
    "sku itemcode productcode articlenumber",
    "birthdate birthday dateofbirth dob born",
    "created createdat createdon createdate",
    "updated updatedat modified modifiedat",
    "notes note comment comments remarks",
    "manager reportsto supervisor boss",
)
_SAME_THINGS = (
    "customer contact client party partner person people",
    "invoice bill",
    "order sale",
    "product item article",
    "supplier vendor",
    "employee staff",
)
_KEY_WORDS = ("id", "uuid", "guid", "key", "sku", "code", "number", "no", "nr")
_FIELDS = {word: group.split()[0] for group in _SAME_FIELDS for word in group.split()}
_THINGS = {word: group.split()[0] for group in _SAME_THINGS for word in group.split()}


@lru_cache(maxsize=65536)
def words(name: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", name).casefold()))


def squashed(name: str) -> str:
    """`CustomerId`, `customer_id` and `customerid` give the same."""
    return "".join(words(name))


def without_schema(table: str) -> str:
    return table.rpartition(".")[2] or table


@lru_cache(maxsize=65536)
def singular(name: str) -> str:
    """`OrderLine` and `order_lines` give the same."""
    return "".join(map(_singular_word, words(name)))


@lru_cache(maxsize=65536)
def thing(name: str) -> str:
    """What a table holds: `Customer`, `sales.customers` and `contacts` give the same."""
    singulars = map(_singular_word, words(without_schema(name)))
    return "".join(_THINGS.get(word, word) for word in singulars)


def is_common_thing(word: str) -> bool:
    """Whether many solutions have a table of this name."""
    return word in _THINGS


@lru_cache(maxsize=65536)
def meaning(name: str, table: str = "") -> str:
    """What a field holds: `zip`, `PostalCode` and, in a table of customers, `customer_postcode` give the same."""
    parts = words(name)
    if len(parts) > 1 and thing(parts[0]) == thing(table):
        parts = parts[1:]
    return _FIELDS.get("".join(parts), "".join(parts))


def likely_keys(names: Iterable[str], table: str) -> list[str]:
    """Those of a table's fields that are named like a key, the likeliest first."""
    by_meaning = {meaning(name, table): name for name in names}
    return [by_meaning[word] for word in _KEY_WORDS if word in by_meaning]


def _singular_word(word: str) -> str:
    if word in ("status", "statuses"):
        return "status"
    without_ending = re.sub(r"(?<=ss)es$|(?<![es])s$|(?<=[^i]e)s$", "", word)
    return re.sub(r"ies$", "y", without_ending)
