"""Finds a rare event, and builds a proposal for it. Start at ``search.py``.

Nothing here gives the answer: that comes from fresh, weighted solves, in the estimator's ordinary terms. Points are
rows of normal scores throughout. Numbers that were "set by trial" were tuned on ``benchmarks/rare_events.py``.

==============  =====================================================================================================
``search``      a call's searches: when one pays, and what they have found
``exploration`` from a margin to the mixtures that cover its event
``chains``      subset simulation, and the Markov chains that it uses
``directions``  the few in which the margin varies, from its gradients
``faces``       half-spaces that bound the event, from the same
``learning``    a surrogate of the margin, for costly solves
``mixtures``    mixtures of normals, fitted to weighted points
``marginals``   mixtures that give each input a distribution of its own shape
``populations`` the points that a mixture is fitted to
``blend``       the proposal: those mixtures, with defensive ones
``regions``     where the event comes from
==============  =====================================================================================================
"""
