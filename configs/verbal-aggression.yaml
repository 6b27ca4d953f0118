# Explanatory models of the verbal aggression data, whose source is given beside them.
programme: verbal aggression
cycle: 2000
responses: ../tests/data/verbal_aggression/responses_wide.csv
items: ../tests/data/verbal_aggression/items.csv

models:
  - name: partial credit
    model: pcm

  - name: rating scale
    model: rsm

  # Item properties take the place of the items, and two variables explain the persons.
  - name: explanatory
    formula: ~ step + btype + situ + mode + Anger + Gender + (1 | id)

  # At an equal tendency, are men more likely than women to do, and not only to want?
  - name: gender by mode
    formula: ~ 0 + item + step + Gender + as.numeric(Gender == "M" & mode == "do") + (1 | id)
