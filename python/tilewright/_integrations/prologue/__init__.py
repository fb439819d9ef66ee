"""Gives the models of diffusers and transformers one launch for the norm and rotary of q and k.

sites.py      finds the methods to stand in for
rewriting.py  makes an attention layer's own code call deferred.py
norms.py      finds out what a norm computes, by trying it
rotaries.py   the same for a rotary function
deferred.py   collects those steps until their result is needed
parts.py      launches them, and compares the first result with the original's
"""
