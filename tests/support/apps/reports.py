from ledgerwork import App


def reporting(cron="0 * * * *", **options):
    """An app whose workflow `report` waits for a signal, with this schedule of it, if any."""
    app = App()
    app.workflow(lambda flow: flow.wait_for("done"), name="report")
    if cron:
        app.schedule("report", cron, **options)
    return app
