import uuid

import pytest

from tests.support.gateway import AdminRefused, new_tenant


@pytest.fixture
async def other(shop):
    async with new_tenant(shop.gateway, shop.upstream) as tenant:
        yield tenant


@pytest.fixture
def maintainer(shop):
    """Makes a maintainer of these tenants, and gives their way to the admin API."""

    async def make(*tenants):
        body = {"name": uuid.uuid4().hex, "role": "maintainer", "tenants": [each.name for each in tenants]}
        headers = {"Authorization": f"Bearer {(await shop.admin('POST', 'operators', body))['token']}"}

        async def admin(method, path, body=None, **query):
            url = f"{shop.gateway.admin_url}/admin/v1/{path}"
            async with shop.http.request(method, url, json=body, params=query, headers=headers) as response:
                answer = await response.json()
            if response.status >= 400:
                raise AdminRefused(response.status, answer)
            return answer

        return admin

    return make
