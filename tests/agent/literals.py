"""Values of every built-in column type, as each database reads them: the awkward ones, and some drawn by chance."""

import json
import struct
import uuid

TEXTS = [
    *("", " ", "a ", "NULL", "null", "NaN", "Infinity", "infinity", "00530", "1e5", "12,5", "true"),
    *(
        '{"$bytes": "QQ=="}',
        '{"$exact": "json", "value": "null"}',
        "{a,b}",
        "q\"\\'%s %(x)s ? :x",
        "a\nb\t\r",
        "é李👩‍🔧",
    ),
]
DOCUMENTS = [
    *("null", "true", "false", "0", "1", "1.10", "-0.0", "1e2", '""', '"null"', '"12"', '"[1]"', '"\\"q\\""', '"é"'),
    *("[]", "{}", "[null]", "[1]", "[true]", "[[1, 2], [3]]", ' {"b": 1,  "a": 2, "a": 3} ', '{"a":1.0,"b":[]}'),
    *('{"$bytes": "12 kB"}', '{"$bytes":"QQ=="}', '{"a":{"$bytes":"QQ=="}}', '[{"$exact":"json","value":"null"}]'),
    *('{"$change": {"format": 2}}', "123456789012345678901234567890.123456789012345678901234567890"),
]
LARGE_DOCUMENTS = ["9" * 5000, "[" * 600 + "]" * 600]


def text(chance, most=12):
    return "".join(chance.choices("ab \"'\\,{}()%=>é李", k=chance.randrange(most)))


def floating(form):
    def draw(chance):
        [number] = struct.unpack(form, chance.randbytes(struct.calcsize(form)))
        return repr(number) if abs(number) < float("inf") else "1.5"

    return draw


def whole(lowest, highest):
    return [lowest, highest, 0, lambda chance: chance.randint(lowest, highest)]


def decimal(before, after):
    def draw(chance):
        return f"{chance.choice('+-')}{chance.randrange(10**before)}.{chance.randrange(10**after):0{after}}"

    return draw


def day(first=1, last=9999):
    return lambda chance: f"{chance.randint(first, last):04}-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}"


def clock(chance):
    return f"{chance.randrange(24):02}:{chance.randrange(60):02}:{chance.randrange(60):02}.{chance.randrange(10**6):06}"


def moment(first=1, last=9999, zone=""):
    return lambda chance: f"{day(first, last)(chance)} {clock(chance)}{zone}"


def document(chance, depth=3):
    def value(depth):
        match chance.randrange(6 if depth else 4):
            case 4:
                return [value(depth - 1) for _ in range(chance.randrange(3))]
            case 5:
                return {chance.choice(["a", "$bytes", "$exact", "value"]): value(depth - 1) for _ in range(2)}
        return chance.choice([None, True, chance.random(), chance.getrandbits(70), text(chance), "QQ=="])

    return json.dumps(value(depth), separators=chance.choice([(",", ":"), (", ", ": ")]))


def bits(width):
    return lambda chance: f"{chance.getrandbits(width):0{width}b}"


def identifier(chance):
    return str(uuid.UUID(int=chance.getrandbits(128), version=4))


def blob(most=9):
    return lambda chance: chance.randbytes(chance.randrange(most))


FAR_DAYS = ["infinity", "-infinity", "0044-03-15 BC", "0001-01-01", "9999-12-31", "10000-01-01", "4713-01-01 BC"]
FAR_MOMENTS = [*FAR_DAYS, "9999-12-31 23:59:59.999999", "294276-06-30 23:59:59.5", "1850-01-01 00:00", moment()]
RANGES = {
    "int4": ["[1,5)", "(,0]"],
    "int8": ["[-9223372036854775808,9223372036854775807)"],
    "num": ["[1.10,2.500]", "(0.1,)"],
    "date": ["[2024-01-01,)", '["0044-03-15 BC",infinity]'],
    "ts": ['["2024-01-01 10:00:00.5","20000-01-01")'],
    "tstz": ['["2024-03-31 02:30+02","2024-10-27 02:30+01"]', '(-infinity,"0001-01-01 00:00+14")'],
}
POSTGRESQL = {
    "bool": ["t", "f"],
    "int2": whole(-(2**15), 2**15 - 1),
    "int4": whole(-(2**31), 2**31 - 1),
    "int8": whole(-(2**63), 2**63 - 1),
    "oid": whole(0, 2**32 - 1),
    "float4": ["NaN", "Infinity", "-Infinity", "-0", "3.4028235e38", "1e-45", "16777217", "0.1", floating("f")],
    "float8": ["NaN", "-Infinity", "-0", "1.7976931348623157e308", "5e-324", "1e22", "0.1", floating("d")],
    "numeric": ["NaN", "Infinity", "-Infinity", "0.000", "1e-300", "9" * 5000, "9" * 5000 + ".5", decimal(40, 30)],
    "numeric(12,4)": ["NaN", "0", decimal(8, 4)],
    "numeric(5,-2)": ["1234500"],
    "money": ["-92233720368547758.08", "92233720368547758.07", "0", decimal(9, 2)],
    "text": [*TEXTS, text],
    "varchar(40)": [*TEXTS, text],
    "bpchar(40)": [*TEXTS, text],
    "name": [*TEXTS, text],
    '"char"': ["a", "", "\\377"],
    "bytea": ["", "\\x00ff5c", lambda chance: "\\x" + blob()(chance).hex()],
    "date": [*FAR_DAYS, "5874897-12-31", day()],
    "timestamp": FAR_MOMENTS,
    "timestamp(0)": [moment()],
    "timestamptz": [
        *FAR_MOMENTS,
        "2024-10-27 02:30+02",
        "2024-10-27 02:30+01",
        "0001-01-01 00:00+14",
        moment(zone="Z"),
    ],
    "time": ["24:00", "00:00", clock],
    "timetz": ["24:00+00", "24:00-15:59", "10:00+05:30:15", lambda chance: f"{clock(chance)}-03:30"],
    "interval": ["0", "1 mon -2 days 3 hours", "-0.000001 s", "178000000 years", "2562047788 hours", "24:00", clock],
    "interval year to month": ["1 year 2 mons"],
    "json": [*DOCUMENTS, *LARGE_DOCUMENTS, '"\\ud800"', '"\\u0000"', "1e400000000000000000000", document],
    "jsonb": [*DOCUMENTS, *LARGE_DOCUMENTS, "1e5000", "1e-5000", document],
    "jsonpath": ["$.a[*] ? (@ > 1.10)"],
    "xml": ["", "plain", "<a  b='1'> <c/>&amp;</a>", "<a/><b/>"],
    "uuid": [identifier],
    "bit(9)": [bits(9)],
    "varbit": ["", "0", "001", bits(70)],
    "inet": ["10.1.2.3", "10.1.2.3/8", "::ffff:1.2.3.4", "2001:db8::1/64"],
    "cidr": ["10.0.0.0/8", "10.1.2.3/32", "2001:db8::/32"],
    "macaddr": ["08:00:2b:01:02:03"],
    "macaddr8": ["08:00:2b:01:02:03:04:05"],
    "point": ["(NaN,-Infinity)", lambda chance: f"({chance.random()!r},{chance.random()!r})"],
    "line": ["{1,-0.1,3}"],
    "lseg": ["[(0,0.1),(1,1)]"],
    "box": ["(1,1.1),(0,0)"],
    "path": ["[(0,0),(1,1)]", "((0,0),(1,1),(2,0))"],
    "polygon": ["((0,0),(1,1),(2,0))"],
    "circle": ["<(0,0),0.1>"],
    "tsvector": ["", "'a b':1A 'it''s':2"],
    "tsquery": ["'a':* & !'b' <2> c"],
    "pg_lsn": ["16/B374D848"],
    "pg_snapshot": ["10:20:10,14"],
    "txid_snapshot": ["10:20:10,14"],
    "xid": ["123"],
    "xid8": ["18446744073709551615"],
    "cid": ["7"],
    "tid": ["(4294967295,65535)"],
    "int2vector": ["1 2"],
    "oidvector": ["1 2"],
    "refcursor": ["a cursor"],
    "aclitem": ["postgres=r/postgres"],
    "regclass": ["pg_class"],
    "regcollation": ['"C"'],
    "regconfig": ["english"],
    "regdictionary": ["simple"],
    "regnamespace": ["public"],
    "regoper": ["||/"],
    "regoperator": ["+(integer,integer)"],
    "regproc": ["now"],
    "regprocedure": ["sum(integer)"],
    "regrole": ["postgres"],
    "regtype": ["integer"],
    **{f"{name}range": ["empty", "(,)", *spans] for name, spans in RANGES.items()},
    **{f"{name}multirange": ["{}", "{" + spans[0] + "}"] for name, spans in RANGES.items()},
    "mood": ["so so", "1", ""],
    "short": ["abc"],
    "sheet": DOCUMENTS,
    "pair": ["(,)", '(1.10,"a ""b""")'],
    "hstore": ["", '"a\\"b"=>"c\\\\", d=>NULL, e=>"NULL"', '"$bytes"=>"QQ=="'],
    "citext": [*TEXTS, "MiXed"],
    "ltree": ["a.b.c"],
    "cube": ["(1,2.5),(3,4)"],
}
POSTGRESQL_OWN_TYPES = [
    "CREATE TYPE mood AS ENUM ('so so', '1', '')",
    "CREATE DOMAIN short AS varchar(3)",
    "CREATE DOMAIN sheet AS jsonb",
    "CREATE TYPE pair AS (amount numeric, label text)",
    *(f"CREATE EXTENSION {name}" for name in ("hstore", "citext", "ltree", "cube")),
]

SHAPES = {
    "POINT": "POINT(0.1 -2)",
    "LINESTRING": "LINESTRING(0 0, 1 1)",
    "POLYGON": "POLYGON((0 0, 1 1, 2 0, 0 0))",
    "MULTIPOINT": "MULTIPOINT(0 0, 1 1)",
    "MULTILINESTRING": "MULTILINESTRING((0 0, 1 1))",
    "MULTIPOLYGON": "MULTIPOLYGON(((0 0, 1 1, 2 0, 0 0)))",
    "GEOMETRYCOLLECTION": "GEOMETRYCOLLECTION(POINT(1 1))",
    "GEOMETRY": "POINT(1 1)",
}
ZERO_DAYS = ["0000-00-00", "2024-00-00", "2024-03-00", "0000-01-01", "0001-01-01", "9999-12-31"]
INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "MEDIUMINT": 24, "INT": 32, "BIGINT": 64}
MARIADB = {
    **{name: whole(-(2 ** (width - 1)), 2 ** (width - 1) - 1) for name, width in INTEGER_BITS.items()},
    **{f"{name} UNSIGNED": whole(0, 2**width - 1) for name, width in INTEGER_BITS.items()},
    "BOOLEAN": [0, 1, 2, -1],
    "INT(8) ZEROFILL": [42],
    "DECIMAL(65,30)": ["0", decimal(35, 30)],
    "DECIMAL(10,0)": whole(-(10**10) + 1, 10**10 - 1),
    "FLOAT": ["12345.67", "16777216", "3.4028234e38", "1e-45", "0.1", floating("f")],
    "FLOAT(12,4)": ["12345.67", decimal(8, 4)],
    "DOUBLE": ["1.7976931348623157e308", "5e-324", "0.1", floating("d")],
    "DOUBLE(30,10)": ["0.1", decimal(19, 10)],
    "BIT(1)": [0, 1],
    "BIT(9)": whole(0, 2**9 - 1),
    "BIT(64)": whole(0, 2**64 - 1),
    "DATE": [*ZERO_DAYS, day()],
    "DATETIME": [*ZERO_DAYS, "2024-03-31 02:30:00"],
    "DATETIME(6)": [*ZERO_DAYS, "2024-00-00 10:00:00.5", moment()],
    "TIMESTAMP NULL": ["0000-00-00", "1970-01-02", "2038-01-18"],
    "TIMESTAMP(6) NULL": ["0000-00-00", moment(1971, 2037)],
    "TIME": ["838:59:59", "-838:59:59", "24:00:00", "-00:00:01", "00:00:00"],
    "TIME(6)": ["-00:00:00.000001", "100:00:00.5", clock],
    "YEAR": [0, 1901, 2155],
    **{name: [*TEXTS, text] for name in ("CHAR(40)", "VARCHAR(40)", "TINYTEXT", "TEXT", "MEDIUMTEXT", "LONGTEXT")},
    "VARCHAR(9) CHARSET latin1": ["é€\x81"],
    "VARCHAR(9) CHARSET utf16": ["é👩"],
    **{name: [b"\0", b"'\\", blob()] for name in ("BINARY(9)", "VARBINARY(9)", "TINYBLOB", "BLOB", "MEDIUMBLOB")},
    "LONGBLOB": [bytes(range(256))],
    "ENUM('2', '1', 'it''s', '')": ["1", "2", "it's", ""],
    "SET('a', '1', 'b c')": ["", "1", "a,b c"],
    "JSON": [*DOCUMENTS, document],
    "INET4": ["10.1.2.3"],
    "INET6": ["2001:db8::1", "::ffff:1.2.3.4"],
    "UUID": [identifier],
    **{name: [shape] for name, shape in SHAPES.items()},
}

ANYTHING = [
    *TEXTS,
    *DOCUMENTS,
    *("2024-01-31", "31.01.2024", "2024-01-31T10:00:00+02:00", "0000-00-00", "10:00", "838:59:59"),
    *(0, 1, 2, -(2**63), 2**63 - 1, 1.0, 0.1, 1e300, 5e-324, 2.0**63, float("inf"), float("-inf"), b"", b"\xff", b"12"),
    lambda chance: float(floating("d")(chance)),
    lambda chance: chance.getrandbits(62),
    text,
]
SQLITE = dict.fromkeys(
    [
        *("", "INTEGER", "BIGINT", "REAL", "FLOAT", "DOUBLE", "NUMERIC", "DECIMAL(10,2)", "BOOLEAN", "TEXT"),
        *("VARCHAR(5)", "CLOB", "BLOB", "DATE", "TIME", "DATETIME", "TIMESTAMP", "JSON", "STRING", "UUID", "ANY"),
    ],
    ANYTHING,
)

BY_DATABASE = {"postgresql": POSTGRESQL, "mariadb": MARIADB, "sqlite": SQLITE}


def drawn(examples, chance, count):
    """Each fixed example, then null, then drawn ones or repeats up to `count`."""
    fixed, draws = [one for one in examples if not callable(one)], list(filter(callable, examples))
    values = [*fixed, None]
    while len(values) < count:
        values.append(chance.choice(draws)(chance) if draws else chance.choice(fixed))
    return values
