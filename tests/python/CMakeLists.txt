stair_pytest(python SAMPLE 24 FILES test_api.py test_cache.py test_dlpack.py test_onnx_backend.py test_session.py)
