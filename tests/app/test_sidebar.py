def test_the_log_page_hides_the_controls_of_another_pipeline_and_keeps_their_values(visit):
    app = visit(num_workers="5")
    app.switch_page("screens/from_a_log.py").run()
    assert not app.exception and not app.sidebar.slider
    app.switch_page("screens/watch.py").run()
    assert app.slider("num_workers").value == 5
