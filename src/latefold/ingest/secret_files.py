"""Files that usually hold secrets. A sync leaves them out unless they are named."""

import fnmatch
import re

# These count with no ending, or with that of a data file: `secrets.md` and `token.py` are only about them.
_STEMS = """
    secret secrets *[._-]secret *[._-]secrets credentials *[._-]credentials creds password passwords
    *[._-]passwords token auth api[_-]key api[_-]keys apikey *accesskeys *recovery[_-]codes
"""
_DATA = re.compile(r"\.(json|ya?ml|toml|ini|cfg|conf|properties|xml|txt|csv|xlsx)$")
_OTHERS = """
    *.pem *.key *.p8 *.p12 *.pfx *.ppk *.jks *.keystore *.kdbx *.ovpn id_rsa* id_dsa* id_ecdsa* id_ed25519*
    *.env .env* env.local env.production *.secret *.secrets *.token *.tfstate *.tfvars *.tfvars.json
    *service[_-]account*.json client_secret*.json secrets.*.json secrets.*.y*ml local.settings.json
    kubeconfig *.kubeconfig kubeconfig.y*ml *htpasswd shadow *netrc *pgpass pgpass.conf .npmrc .pypirc
    wp-config.php local_settings.py
"""
_STEM, _OTHER = (re.compile("|".join(map(fnmatch.translate, each.split()))) for each in (_STEMS, _OTHERS))
_COPY = re.compile(r"(\.(gz|bak|backup|old|orig)|~)+$")
# The header, and then the key itself: a manual that only shows the header is no secret.
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----.{0,200}?[A-Za-z0-9+/]{60}", re.DOTALL)
_START = 2000  # characters, within which a file that is a key shows it


def has_secret_name(name: str) -> bool:
    name = _COPY.sub("", name.lower()).replace(" ", "_")
    return bool(_OTHER.match(name) or _STEM.match(_DATA.sub("", name)))


def is_private_key(text: str) -> bool:
    return _PRIVATE_KEY.search(text, 0, _START) is not None
