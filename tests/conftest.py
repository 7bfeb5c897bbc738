import pytest
import toy

from inference import Engine


@pytest.fixture(scope="session")
def toy_bundle(tmp_path_factory):
    """Shared by every test: copy it before changing it."""
    return toy.write(tmp_path_factory.mktemp("toy") / "bundle", toy.faces())


@pytest.fixture(scope="session")
def engine(toy_bundle):
    return Engine(toy_bundle, threads=2)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Compiled graphs stay out of the user's own cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LCG_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
        yield
