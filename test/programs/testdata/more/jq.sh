# needs: jq
produce() { jq -n '[range(100)]' > f.json; }
consume() { jq add f.json; }
