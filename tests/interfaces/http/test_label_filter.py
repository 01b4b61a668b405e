def test_a_label_is_matched_with_the_spaces_around_its_value(api, registered):
    call = api()
    for run_id, customer in [("bare", "ada"), ("spaced", " ada ")]:
        call("POST", "/runs", {"workflow": "echo", "id": run_id, "labels": {"customer": customer}})
    assert [run["id"] for run in call("GET", "/runs", label="customer= ada ")["items"]] == ["spaced"]
    assert [run["id"] for run in call("GET", "/runs", label="customer=ada")["items"]] == ["bare"]
