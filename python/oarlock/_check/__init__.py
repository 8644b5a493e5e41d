"""What a script or a saved model needs that Oarlock lacks."""
