package mixed

import (
	"testing"
	"time"

	"github.com/quoinkv/quoin/internal/state"
)

func TestATokenLastsWhileItIsUsed(t *testing.T) {
	l, began := logins{ttl: time.Minute}, time.Unix(1_800_000_000, 0)
	after := func(seconds int) time.Time { return began.Add(time.Duration(seconds) * time.Second) }
	l.add([]state.Login{{Secret: "used", User: "u", AuthRevision: 4}, {Secret: "idle", User: "u"}}, began)
	for seconds := 50; seconds <= 300; seconds += 50 {
		if caller := l.use("used", after(seconds), true); caller.GetUser() != "u" || caller.GetAuthRevision() != 4 {
			t.Fatalf("after %d s it names %v", seconds, caller)
		}
		if seconds > 60 && l.use("idle", after(seconds), true) != nil {
			t.Fatalf("an idle token is good after %d s", seconds)
		}
	}
	if len(l.recent)+len(l.older) > 2 {
		t.Errorf("expired tokens are kept: %v, %v", l.recent, l.older)
	}
	if l.add([]state.Login{{}}, after(301)); l.use("used", after(301), true) != nil {
		t.Error("a token outlives the disabling of auth")
	}
}

func TestThereAreNoSimpleTokensBesideJWTs(t *testing.T) {
	var l logins
	now := time.Now()
	if l.add([]state.Login{{Secret: "s", User: "u"}}, now); l.use("s", now, true) != nil {
		t.Error("the token is good")
	}
}

func TestATokenEndsOneTTLAfterLevelZero(t *testing.T) {
	l, began := logins{ttl: time.Minute}, time.Now()
	l.add([]state.Login{{Secret: "s", User: "u"}}, began)
	if l.use("s", began.Add(50*time.Second), false) == nil || l.use("s", began.Add(70*time.Second), false) != nil {
		t.Error("it is not good for just one TTL")
	}
}
