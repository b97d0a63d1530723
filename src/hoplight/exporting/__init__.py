"""A trained model as a program that needs neither hoplight nor PyG."""
