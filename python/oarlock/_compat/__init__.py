"""What lets a script that was written for PaddlePaddle run unchanged."""
