"""A view for each eye, from one picture and its depth: `views.cu`, and the same in torch's operators.

Shifts are whole sixteenths of a pixel and colours are mixed as integers, so that every device and
batch size gives the same bytes.
"""
