"""Deleting the models and endpoint configurations that a run has created.

They cost nothing, so one that cannot be deleted is only logged.
"""

import logging
from collections.abc import Callable
from datetime import datetime

from pytest_relgate._aws.job_policy import TOKEN_TAG
from pytest_relgate._protocol.events import Definition
from pytest_relgate._protocol.resources import DEFINITION_NOUNS
from relgate.backends.client import AwsClient

IsOurs = Callable[[dict[str, str]], bool]  # This takes the tags.

_logger = logging.getLogger(__name__)


def delete_recorded(client: AwsClient, definition: Definition) -> None:
    noun, region, name = definition.key
    _delete_if(lambda tags: tags.get(TOKEN_TAG) == definition.token, client, noun, region, name)


def delete_tagged(client: AwsClient, region: str, since: datetime, is_ours: IsOurs) -> None:
    for noun in DEFINITION_NOUNS:
        try:
            listed = client.pages("sagemaker", region, f"List{noun}s", f"{noun}s", CreationTimeAfter=since)
        except Exception as error:
            _logger.info("List%ss failed in %s: %s", noun, region, error)
            continue
        for summary in listed:
            _delete_if(is_ours, client, noun, region, summary[f"{noun}Name"])


def _delete_if(is_ours: IsOurs, client: AwsClient, noun: str, region: str, name: str) -> None:
    named = {f"{noun}Name": name}
    try:
        arn = client.call("sagemaker", region, f"Describe{noun}", **named)[f"{noun}Arn"]
        if is_ours(client.tags(region, arn)):
            client.call("sagemaker", region, f"Delete{noun}", **named)
    except Exception as error:
        _logger.info("%s in %s was not deleted: %s", name, region, error)
