stair_pytest(calibration SAMPLE 12)
