"""The AWS Secrets Manager provider, on moto."""

import asyncio
import json
import subprocess
import sys
import uuid

import pytest
from pydantic import ValidationError

from agent_reach.credentials.aws import AwsSecretConfig
from agent_reach.credentials.background import BackgroundTasks
from agent_reach.credentials.errors import CredentialError
from agent_reach.credentials.providers import ProviderContext
from agent_reach.net.addresses import OffLimits
from tests.support.aws import KEYS, aws_server
from tests.support.gateway import action
from tests.support.services import free_port
from tests.support.upstream import Gate, answer, hang_up


@pytest.fixture(scope="module")
def aws():
    with aws_server() as server:
        yield server


def stored(aws, value):
    kind = "SecretBinary" if isinstance(value, bytes) else "SecretString"
    return aws.call("secretsmanager", "create_secret", Name=uuid.uuid4().hex, **{kind: value})["ARN"]


def opened(config, learn=lambda _: None):
    return AwsSecretConfig.model_validate(config).open(
        ProviderContext(learn, BackgroundTasks(), None, OffLimits.none())
    )


@pytest.mark.parametrize(
    ("value", "key", "lent"),
    [
        ("\ufeff口令-1234\r\n", None, "口令-1234"),
        (b"in-binary", None, "in-binary"),
        ('{"token": "t-1", "other": "x"}', "token", "t-1"),
        ('{"username": "ann", "password": 1234}', ["username", "password"], "ann:1234"),
    ],
)
async def test_a_secret_or_a_key_of_it_is_lent_and_made_known_to_the_scrubber(aws, value, key, lent):
    learnt = []
    provider = opened(aws.provider(stored(aws, value), key=key, region=None, cache=0), learnt.append)
    assert [await provider.fetch(None), await provider.fetch(None)] == [lent, lent]
    assert set(learnt) == {lent}


async def test_a_value_is_kept_until_the_system_refuses_it_and_stages_choose_a_version(aws):
    arn = stored(aws, "first")
    provider, uncached = opened(aws.provider(arn)), opened(aws.provider(arn, cache=0))
    assert [await provider.fetch(None), await uncached.fetch(None)] == ["first", "first"]
    aws.call("secretsmanager", "put_secret_value", SecretId=arn, SecretString="second")

    assert provider.discard("an earlier one")
    assert [await provider.fetch(None), await uncached.fetch(None)] == ["first", "second"]
    assert provider.discard("first")
    assert await provider.fetch(None) == "second"
    assert await opened(aws.provider(arn, version_stage="AWSPREVIOUS")).fetch(None) == "first"


@pytest.mark.parametrize(
    ("value", "more", "said"),
    [
        ("hidden", {"secret_id": "absent"}, "ResourceNotFoundException"),
        ("hidden", {"version_stage": "AWSPENDING"}, "ResourceNotFoundException"),
        ("hidden", {"key": "token"}, "not a JSON object"),
        ('{"password": "hidden", "token": null}', {"key": "token"}, "no text under the key token"),
        (b"hidden\xff", {}, "not UTF-8"),
    ],
)
async def test_a_secret_that_cannot_be_used_says_why_without_showing_it(aws, value, more, said):
    with pytest.raises(CredentialError, match=said) as caught:
        await opened(aws.provider(stored(aws, value)) | more).fetch(None)
    assert not caught.value.transient
    assert "hidden" not in str(caught.value)


@pytest.mark.parametrize(
    ("step", "transient"),
    [
        (hang_up, True),
        (answer({}, 503), True),
        (answer({"__type": "ThrottlingException"}, 400), True),
        (answer({"SecretString": "x" * 2_000_000}), True),
        (answer({"__type": "InvalidSignatureException", "message": "got dummy-session"}, 400), False),
        (answer(["not", "aws"]), False),
        (answer({"SecretString": 5}), False),
        (answer({}, 307, {"Location": "/elsewhere"}), False),
    ],
)
async def test_a_failing_service_is_asked_once(aws, upstream, step, transient):
    upstream.on("/", step)
    with pytest.raises(CredentialError) as caught:
        await opened(aws.provider("s", endpoint_url=upstream.url, session_token="dummy-session")).fetch(None)
    assert (caught.value.transient, len(upstream.received)) == (transient, 1)
    assert "dummy-session" not in str(caught.value)


async def test_a_service_that_is_down_is_transient(aws):
    with pytest.raises(CredentialError, match="did not answer") as caught:
        await opened(aws.provider("s", endpoint_url=f"http://127.0.0.1:{free_port()}")).fetch(None)
    assert caught.value.transient


async def test_callers_share_one_read_which_outlives_any_of_them(aws, upstream):
    # The stand-in answers from this event loop, so a read that blocked it would never end.
    gate = Gate(answer({"SecretString": "shared"}))
    upstream.on("/", gate)
    provider = opened(aws.provider("s", endpoint_url=upstream.url))
    first, *others = [asyncio.create_task(provider.fetch(None)) for _ in range(20)]
    await upstream.arrival()
    first.cancel()
    gate.open()
    assert await asyncio.gather(*others) == ["shared"] * 19
    assert len(upstream.received) == 1


@pytest.mark.parametrize("own_keys", [True, False])
async def test_it_touches_the_host_when_it_signs_as_the_gateway(aws, upstream, own_keys):
    upstream.on("/", {"SecretString": "value"})
    config = aws.provider("s", endpoint_url=upstream.url) | ({} if own_keys else dict.fromkeys(KEYS))
    await opened(config).fetch(None)
    as_gateway = aws.env["AWS_ACCESS_KEY_ID"] in upstream.received[0].headers["Authorization"]
    assert AwsSecretConfig.model_validate(config).touches_host == as_gateway == (not own_keys)


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({"secret_access_key": None}, "give both"),
        ({"access_key_id": None}, "give both"),
        ({"region": None}, "give a region"),
        ({"region": "eu-west-1.example.com/"}, "region"),
        ({"session_token": "two\nlines"}, "session_token"),
        ({"endpoint_url": "http://ann:pw@127.0.0.1"}, "take the user and password out"),
    ],
)
def test_an_incomplete_config_is_refused(aws, more, said):
    with pytest.raises(ValidationError, match=said):
        AwsSecretConfig.model_validate(aws.provider("s", **more))


def test_boto3_is_imported_only_when_used_and_named_when_missing(aws):
    script = f"""
import asyncio, sys
from agent_reach.credentials.aws import AwsSecretConfig
from agent_reach.credentials.background import BackgroundTasks
from agent_reach.credentials.providers import ProviderContext
means = ProviderContext(print, BackgroundTasks(), None, None)
provider = AwsSecretConfig.model_validate_json({json.dumps(aws.provider("s"))!r}).open(means)
assert "botocore" not in sys.modules
sys.modules["boto3"] = sys.modules["botocore"] = None
asyncio.run(provider.fetch(None))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "CredentialError: AWS needs the `aws` extra" in done.stderr


async def test_a_secret_set_from_the_cli_reaches_the_system_and_not_the_agent(aws, shop, upstream, tmp_path):
    (file := tmp_path / "aws.json").write_text(json.dumps(aws.provider(stored(aws, "kept-in-aws"))))
    done = shop.gateway.cli(
        "credential", "set", "crm", "--tenant", shop.name, "--connector", "*", "--file", file
    )
    assert done.returncode == 0, done.stderr
    await shop.register(action("find", "GET"), auth={"type": "bearer", "credential": "crm"})
    upstream.on("/find", lambda received: {"saw": received.headers["Authorization"]})

    assert (await shop.invoke("find", wait=30)).data == {"saw": "Bearer [redacted]"}
    assert upstream.received[0].headers["Authorization"] == "Bearer kept-in-aws"


async def test_a_connectors_signatures_pass_motos_check(aws, shop):
    def policy(**more):
        return json.dumps(
            {"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", **more}]}
        )

    async def check_signatures_after(count):
        async with shop.http.post(
            f"{aws.url}/moto-api/reset-auth", data=count.encode(), raise_for_status=True
        ):
            pass

    role = aws.call("iam", "create_role", RoleName="bot", AssumeRolePolicyDocument=policy())["Role"]["Arn"]
    aws.call("iam", "put_role_policy", RoleName="bot", PolicyName="all", PolicyDocument=policy(Resource="*"))
    keys = aws.call("sts", "assume_role", RoleArn=role, RoleSessionName="bot")["Credentials"]
    key_id, secret, token = keys["AccessKeyId"], keys["SecretAccessKey"], keys["SessionToken"]
    path = "/?Action=ListUsers&Version=2010-05-08"
    form = {"method": "POST", "path": "/", "form": {"Action": "'CreateUser'", "Version": "'2010-05-08'"}}
    auth = {"type": "aws_sigv4", "credential": "aws", "region": "us-east-1", "service": "iam"}
    await shop.credential("aws", f"{key_id}:{secret}:{token}")
    await shop.register(action("list", "GET", path), action("add", request=form), base_url=aws.url, auth=auth)
    await check_signatures_after("0")
    try:
        added = await shop.invoke("add", {"UserName": "li", "Path": "/订单 a+b/"})
        assert added.status == "success", added
        assert "订单 a+b" in str((await shop.invoke("list", {"MaxItems": 5})).data)
        for wrong in (f"{key_id}:another:{token}", f"{key_id}:{secret}"):
            await shop.credential("aws", wrong)
            assert (await shop.invoke("list")).error.code == "upstream_auth"
    finally:
        await check_signatures_after("inf")
