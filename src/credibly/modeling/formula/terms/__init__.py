"""Terms whose effects are alike where their times, regions or inputs are close."""
