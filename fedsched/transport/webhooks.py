"""Calls a webhook, with a signature that follows the Standard Webhooks specification."""

import base64
import hmac
import json
import logging
import ssl
from datetime import datetime
from urllib.parse import urlsplit

import requests

from fedsched.core.protocol.encoding import Reply, Request
from fedsched.home import is_loopback
from fedsched.https import PrivateAuthorityAdapter
from fedsched.operation import webhooks
from fedsched.operation.store import Store
from fedsched.settings import NO_PROXY
from fedsched.transport.interface import LinkError

log = logging.getLogger(__name__)

GIVE_UP_AFTER_MS = 86_400_000


def call(store: Store, peer: str, request: Request) -> Reply:
    """Raises `LinkError` to have the call made again."""
    if (webhook := webhooks.get(store, peer.removeprefix(webhooks.PEER_PREFIX))) is None:
        return Reply()
    # A chat service's secret is often the path itself, so only the hostname is ever named.
    hostname, body, now_ms = urlsplit(webhook.url).hostname, json.dumps(request.body), store.now_ms()
    key = base64.b64decode(webhook.secret.removeprefix(webhooks.SECRET_PREFIX))
    signature = hmac.digest(key, f"{request.path}.{now_ms // 1000}.{body}".encode(), "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": request.path,
        "webhook-timestamp": str(now_ms // 1000),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
    proxy = store.settings.proxy
    try:
        with requests.Session() as session:
            session.trust_env = False
            session.proxies = {} if proxy in ("", NO_PROXY) or is_loopback(hostname or "") else {"all": proxy}
            authorities = ssl.get_default_verify_paths()  # The machine's, as for peers.
            session.verify = authorities.cafile or authorities.capath or True
            session.mount("https://", PrivateAuthorityAdapter())
            timeout_s = store.settings.request_timeout
            with session.post(
                webhook.url, body, headers=headers, timeout=timeout_s, allow_redirects=False, stream=True
            ) as response:
                if 200 <= response.status_code < 300:
                    return Reply()
                problem = f"{hostname} answered with HTTP {response.status_code}"
    except (requests.RequestException, ValueError) as error:
        problem = f"the call to {hostname} failed ({type(error).__name__})"
    if now_ms - datetime.fromisoformat(request.body["timestamp"]).timestamp() * 1000 < GIVE_UP_AFTER_MS:
        raise LinkError(problem, "It is tried again for a day; see `fedsched webhook list`.")
    log.warning(
        "Webhook %s has failed for a day, and its call %s is dropped: %s.", webhook.id, request.path, problem
    )
    return Reply()
