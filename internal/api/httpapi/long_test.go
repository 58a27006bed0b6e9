package httpapi_test

import (
	"bufio"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/coder/websocket"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/quoinkv/quoin"
)

var timeLeft = regexp.MustCompile(`"TTL":"\d+"`)

// In the smaller budget, a reply of more than a few MiB becomes JSON as it is read from the store.
func TestLongRepliesAreTheSameJSON(t *testing.T) {
	const all = `"key":"aw==","range_end":"bA=="`
	value := strings.Repeat("v", 900_000)
	var texts [2][]string
	for i, budget := range []int64{32 << 20, 4 << 30} {
		s := newSite(t, func(c *quoin.Config) { c.MemoryBudget = budget })
		add := func(text string) {
			texts[i] = append(texts[i], timeLeft.ReplaceAllString(whoAnswers.ReplaceAllString(text, ""), ""))
		}
		post := func(path, body string) { _, _, text := s.fetch("POST /v3/"+path, body); add(text) }
		post("lease/grant", `{"ID":1,"TTL":1000}`)
		for n := range 5 {
			s.put(fmt.Sprint("k", n), value[n:])
			_, err := s.etcd.Put(t.Context(), value[2*n:len(value)-400_000], "", clientv3.WithLease(1))
			s.check(err)
		}
		post("kv/range", `{`+all+`,"limit":4}`)
		post("lease/timetolive", `{"ID":1,"keys":true}`)
		post("kv/txn", `{"success":[{"request_txn":{}},{"request_delete_range":{`+all+`,"prev_kv":true}},{"request_range":{`+all+`}}]}`)

		const watch = `{"create_request":{` + all + `,"prev_kv":true,"start_revision":12,"watch_id":7}}`
		reply, err := s.client.Do(s.request("POST /v3/watch", strings.NewReader(watch)))
		s.check(err)
		socket, _, err := websocket.Dial(t.Context(), s.url+"/v3/watch", &websocket.DialOptions{HTTPClient: s.client}) //nolint:bodyclose // the library does
		s.check(err)
		socket.SetReadLimit(-1)
		s.check(socket.Write(t.Context(), websocket.MessageText, []byte(watch)))
		for lines, n := bufio.NewReader(reply.Body), 0; n < 2; n++ {
			line, err := lines.ReadString('\n')
			s.check(err)
			_, message, err := socket.Read(t.Context())
			s.check(err)
			if add(line); line != string(message)+"\n" {
				t.Errorf("a line has %d bytes, and the WebSocket's message %d", len(line), len(message))
			}
		}
		s.check(reply.Body.Close())
		s.check(socket.CloseNow())
	}
	for n, long := range texts[0] {
		if whole := texts[1][n]; long != whole || n != 0 && n != 4 && len(long) < 3_000_000 {
			t.Errorf("reply %d has %d bytes in place of %d:\n%.200s\n%.200s", n, len(long), len(whole), long, whole)
		}
	}
}
