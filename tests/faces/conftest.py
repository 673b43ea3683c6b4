import pytest

from tests.faces.sdks import FACES


@pytest.fixture
async def connect(world):
    """Makes an SDK's client for a key."""
    made = []

    def connect(name, user, url=None):
        made.append(FACES[name](user, url))
        return made[-1]

    yield connect
    for face in made:
        await face.close()


@pytest.fixture(params=FACES)
def sdk_name(request):
    return request.param


@pytest.fixture
def face(connect, sdk_name, acme):
    return connect(sdk_name, acme)
