stair_pytest(python SAMPLE 12 FILES test_api.py test_state.py)
