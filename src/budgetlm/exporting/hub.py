"""Upload an export to the Hugging Face Hub."""

import re
import shlex
from pathlib import Path

from huggingface_hub import HfApi, get_token

from budgetlm.errors import UserError, first_line


def check_access(repo: str) -> None:
    """Refuse a malformed name or a missing token before any work is done."""
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repo, re.ASCII):
        raise UserError(f"--push {repo} is not a Hub name. Write it as owner/name.")
    if not get_token():
        raise UserError("--push needs a Hugging Face token. Run `hf auth login`, or set HF_TOKEN.")
    try:
        HfApi().whoami()
    except Exception as error:  # the Hub's client and its HTTP library share no base class
        raise UserError(
            f"Cannot sign in to the Hub ({first_line(error)}). Check the connection, and renew "
            "the token with `hf auth login`."
        ) from None


def push(folder: Path, repo: str, public: bool) -> str:
    """Upload a folder and return its address. An existing repository keeps its visibility."""
    api = HfApi()
    try:
        address = api.create_repo(repo, private=not public, exist_ok=True)
        api.upload_folder(repo_id=repo, folder_path=folder, commit_message="Export from budgetlm")
    except Exception as error:
        retry = f"hf upload {repo} {shlex.quote(str(folder))} .{'' if public else ' --private'}"
        raise UserError(
            f"{folder} is written, but the upload failed ({first_line(error)}). Check that the "
            f"token may write to {repo}, then run: {retry}"
        ) from None
    return str(address)
