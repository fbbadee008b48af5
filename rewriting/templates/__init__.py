"""torch's decompositions as templates: each distinct call is traced once, and stamped out from then on."""
