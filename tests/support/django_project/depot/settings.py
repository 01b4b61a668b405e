import os

import django
from psycopg.conninfo import conninfo_to_dict


def postgres(alias, variable="DEPOT_URL", pool=None, **more):
    options = conninfo_to_dict(os.environ[variable]) | {"application_name": f"depot {alias}"}
    options |= {"pool": pool} if pool and django.VERSION >= (5, 1) else {}
    return {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname"), "OPTIONS": options, **more}


SECRET_KEY = "only for tests"
USE_TZ = True
ROOT_URLCONF = "depot.views"
INSTALLED_APPS = ["ledgerwork.integrations.django", "depot"]
DATABASES = {
    "default": postgres("default", ATOMIC_REQUESTS=True),
    "brief": postgres("brief", CONN_MAX_AGE=0, TEST={"MIRROR": "default"}),
    "kept": postgres("kept", CONN_MAX_AGE=None, TEST={"MIRROR": "default"}),
    "pooled": postgres("pooled", pool={"min_size": 2, "max_size": 2, "timeout": 20}, TEST={"MIRROR": "default"}),
    "other": postgres("other", "DEPOT_OTHER_URL"),
    "lite": {"ENGINE": "django.db.backends.sqlite3", "NAME": "lite.db"},
}
