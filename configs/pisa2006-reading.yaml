# An international calibration on Spark. Put the reading responses of the OECD's PISA 2006 beside this file:
# a row for each student, with `student`, `country`, `school`, `weight` and a column for each scored item.
programme: PISA reading
cycle: 2006
responses: responses.csv.gz
items: items.csv
layout:
  id: student

models:
  - name: pooled
    model: 2pl

  # Each country numbers its own schools, so a cluster needs both columns.
  - name: countries
    model: 2pl
    weight: weight
    group: country
    cluster: [country, school]

# Two executor processes on this machine. For a cluster, give its spark:// or sc:// address.
spark:
  master: local-cluster[2,1,1024]
