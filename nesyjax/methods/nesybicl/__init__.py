"""NeSyBiCL: Banayeeanzade and Rostami, "Hybrid Learners Do Not Forget"."""
