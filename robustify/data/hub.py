"""Parse Hugging Face Hub names and classify Hub errors, for data sets and models."""

import re

LOGIN_HINT = (
    "If it is gated or private, request access on its Hub page, then run `hf auth login` "
    "or set HF_TOKEN."
)
_PINNED_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)@([\w./+-]+)", re.ASCII)


def split_revision(name: str) -> tuple[str, str | None]:
    """Split `owner/name@revision` into its repository id and its branch, tag or commit.

    Args:
        name: A Hub name. The caller must first check that it is not an existing local path.

    Returns:
        The repository id and the revision, or `name` and None if it has no revision.
    """
    match = _PINNED_NAME.fullmatch(name)
    return (match[1], match[2]) if match else (name, None)


def is_access_error(error: BaseException | None) -> bool:
    """Return whether `error` or one of its causes reports missing Hub credentials."""
    while error is not None:
        status_code = getattr(getattr(error, "response", None), "status_code", None)
        if status_code in (401, 403) or re.search(r"gated (repo|dataset)", str(error)):
            return True
        error = error.__cause__
    return False
