import gzip
import json
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import pytest
import xmlschema

from gpuinspect.cli import main

SCHEMAS = Path(__file__).with_name("schemas")


@pytest.fixture
def command(capsys):
    """Runs gpuinspect in this process: its exit code, and what it printed."""

    def run(*words):
        code, printed = main([*map(str, words)]), capsys.readouterr()
        return code, printed.out + printed.err

    return run


@pytest.fixture(scope="session")
def valid_junit():
    schema = xmlschema.XMLSchema(SCHEMAS / "junit-10.xsd")

    def cases(text):
        schema.validate(root := ElementTree.fromstring(text))
        return {case.get("name"): case for case in root.iter("testcase")}

    return cases


@pytest.fixture(scope="session")
def valid_sarif():
    schema = json.loads(gzip.decompress((SCHEMAS / "sarif-2.1.0-rtm.5.json.gz").read_bytes()))
    validator = jsonschema.Draft4Validator(schema, format_checker=jsonschema.FormatChecker())

    def run(text):
        validator.validate(document := json.loads(text))
        return document["runs"][0]

    return run
