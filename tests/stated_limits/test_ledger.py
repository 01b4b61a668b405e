from ledgerwork import App
from support.trials import Past, trial
from support.waiting import PATIENCE


@trial("An input in `ledger`", "left out", far=50)
def test_an_input_in_the_ledger(n, site):
    app = App()
    send = app.step(lambda to, text: None, name="send", effect="once")
    app.workflow(lambda flow: flow.step(send, to="ada", text=flow.input), name="mail")
    worker = site.worker(app)
    (run := site.client.start("mail", text := "x" * (n - 2))).result(PATIENCE)
    site.stop(worker)
    [row] = site.sql("SELECT inputs, inputs_left_out FROM ledger WHERE run_id = %s", run.id)
    if row == ({"to": "ada"}, ["text"]):
        raise Past("It is left out.")
    assert row == ({"to": "ada", "text": text}, None)
