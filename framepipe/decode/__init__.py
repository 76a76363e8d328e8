"""The decoders, behind the protocol of `protocol.py`; `choose.py` picks among them."""
