"""The Keras model: encoder, GRU transition, goaler, and the losses that train them."""
