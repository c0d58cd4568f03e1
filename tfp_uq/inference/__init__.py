"""Running a model: fixed weight draws, prediction, unfamiliarity and Grad-CAM."""
