"""The views of the Segment widget, and the controls, layouts and plots that they share.

A view owns a Qt widget, ``native``, and forwards user input to the controllers. Its
``refresh_view`` displays the controller's state, and its ``refresh_layer_choices``, if it has one,
updates its lists of viewer layers.
"""
