"""FCoP workspaces (flat, v3 and 4.0), translated into governance objects."""

from ledgerwork.core.formats.fcop.layout import FOLDERS, is_document
from ledgerwork.core.formats.fcop.ledger import SOURCE_PREFIX
from ledgerwork.core.formats.fcop.translation import Translation, check_prefix, translate

__all__ = ["FOLDERS", "SOURCE_PREFIX", "Translation", "check_prefix", "is_document", "translate"]
