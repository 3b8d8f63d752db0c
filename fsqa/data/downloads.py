"""Files at http, https and hf addresses."""

import re
from collections.abc import Iterator

from fsqa import progress
from fsqa.data import limits
from fsqa.errors import InputError

_HUB = re.compile(r"hf://(?:(dataset|space)s/)?([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)")


def download(url: str) -> Iterator[bytes]:
    """The file's bytes, in chunks. Raises `OSError` if the server does not give it."""
    import requests

    address, headers = _on_hub(url) if url.startswith("hf://") else (url, {})
    try:
        with requests.get(address, headers=headers, stream=True, timeout=30) as response:
            if not response.ok:
                raise OSError(f"the server answered {response.status_code} {response.reason}")
            if "text/html" in response.headers.get("content-type", ""):
                raise OSError("it is a web page; give the address of the raw file")
            if (size := int(response.headers.get("content-length", 0))) > limits.FILE_BYTES:
                raise OSError(f"it is more than the limit of {limits.FILE_BYTES:,} bytes")
            with progress.bar("downloading", size) as advance:
                for chunk in response.iter_content(limits.MIB):
                    yield chunk
                    advance(len(chunk))
    except requests.exceptions.SSLError:
        raise InputError(f"{url}: the server's certificate is not trusted") from None
    except requests.RequestException as error:
        cause = type(error).__name__
        raise InputError(f"{url}: the download failed ({cause}); check the network") from None


def _on_hub(url: str) -> tuple[str, dict[str, str]]:
    from huggingface_hub import hf_hub_url
    from huggingface_hub.utils import HFValidationError, build_hf_headers

    expected = InputError(f"{url}: expected hf://datasets/OWNER/NAME[@REVISION]/FILE")
    if not (parts := _HUB.fullmatch(url)):
        raise expected
    kind, repository, revision, name = parts.groups()
    try:
        return hf_hub_url(repository, name, repo_type=kind, revision=revision), build_hf_headers()
    except HFValidationError:
        raise expected from None
