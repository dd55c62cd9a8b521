package harness

import "encoding/json"

// Status is one node's row of "dyad status --json".
type Status struct {
	Name            string `json:"name"`
	PID             int    `json:"pid"`
	DTL             string `json:"dtl"`
	BytesServed     int64  `json:"bytes_served"`
	BytesFetched    int64  `json:"bytes_fetched"`
	BytesFromOrigin int64  `json:"bytes_from_origin"`
	Leads           bool   `json:"leads"`
	CatalogDTL      string `json:"catalog_dtl"`
	// Fields holds the whole row, as encoding/json decodes it.
	Fields map[string]any `json:"-"`
}

// GroupStatus returns every node's row, as this node reports them.
func (n *Node) GroupStatus() []Status {
	t := n.group.t
	t.Helper()
	var report struct{ Nodes []json.RawMessage }
	must(t, json.Unmarshal([]byte(n.Dyad("status", "--json").OK()), &report))
	rows := make([]Status, len(report.Nodes))
	for i, row := range report.Nodes {
		must(t, json.Unmarshal(row, &rows[i]))
		must(t, json.Unmarshal(row, &rows[i].Fields))
	}
	return rows
}

// Status returns the node's own row.
func (n *Node) Status() Status {
	n.group.t.Helper()
	rows := n.GroupStatus()
	for _, row := range rows {
		if row.Name == n.Name {
			return row
		}
	}
	n.group.t.Fatalf("node %s is missing from its own status: %+v", n.Name, rows)
	return Status{}
}
