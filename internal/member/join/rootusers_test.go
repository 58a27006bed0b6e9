package join

import (
	"strings"
	"testing"
)

const someHash = "$2y$05$abcdefghijklmnopqrstuvABCDEFGHIJKLMNOPQRSTUVWXYZ./012"

func TestRootUsersAsPeopleSaveThem(t *testing.T) {
	clean, err := parseRootUsers("root:" + someHash + "\napi\n")
	if err != nil || len(clean) != 2 || !clean[0].Options.NoPassword || string(clean[1].Password) != someHash || clean[1].Options.NoPassword {
		t.Fatal(clean, err)
	}
	for _, text := range []string{
		"\ufeffroot:" + someHash + "\r\napi\r\n\r\n",
		"# users\n\n  api \nroot : " + someHash,
	} {
		if users, err := parseRootUsers(text); err != nil || fingerprint(users) != fingerprint(clean) {
			t.Errorf("%q gives %v, %v", text, users, err)
		}
	}
	for text, want := range map[string]string{
		"":                      "no line for the user root",
		"api":                   "no line for the user root",
		"root:hunter2":          "line 1 has no bcrypt hash",
		"root:":                 "line 1 has no bcrypt hash",
		"root:" + someHash[:59]: "line 1 has no bcrypt hash",
		"root hunter2":          "line 1 is neither",
		"root\n" + someHash:     "line 2 is neither",
		"root\n\nroot":          "line 3 names a user again",
		"\xff\xfer\x00o\x00":    "UTF-8",
	} {
		if _, err := parseRootUsers(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: want %q, and got %v", text, want, err)
		}
	}
}

func TestServersWithOtherRootUsersFoundNothingTogether(t *testing.T) {
	a := acceptor{self: server{Incarnation: 1, Expect: 3, RootUsers: "one"}}
	for users, declines := range map[string]bool{"one": false, "other": true, "": true} {
		_, r := a.answer(request{From: server{Incarnation: 2, Expect: 3, RootUsers: users}, Step: stepProbe})
		if strings.Contains(r.Declined, "--initial-root-users-file") != declines || (r.Server == nil) != declines {
			t.Errorf("to a server with %q it says %+v", users, r)
		}
	}
}

func TestTheFirstReleaseIsNoFounderBesideRootUsers(t *testing.T) {
	self := server{PeerURLs: []string{"http://a:1"}, Incarnation: 1, Expect: 2, RootUsers: "one"}
	// That release neither compares the fingerprint nor passes it on.
	old := server{PeerURLs: []string{"http://b:1"}, Incarnation: 2, Expect: 2}
	stripped := self
	stripped.RootUsers = ""
	for _, r := range []reply{{Server: &old}, {Chosen: []server{stripped, old}}} {
		r = self.vetted(r)
		try := newAttempt(self, []slot{{contacts: []contact{{}}, need: 1}})
		end := try.advance([]answer{{reply: reply{Server: &self}}, {contact{url: "http://b:1"}, r}})
		if end == nil || end.chosen != nil || !strings.Contains(r.Declined, "--initial-root-users-file") {
			t.Errorf("%+v leads to %+v", r, end)
		}
	}
	if next, _ := (acceptor{self: self}).answer(request{From: old, Step: stepAnnounce, Founders: []server{stripped, old}}); next.chosen != nil {
		t.Error("it took founders that have no root users")
	}
}

func TestAnEarlierProposalNeedsTheRootUsersOfToday(t *testing.T) {
	self := server{PeerURLs: []string{"http://a:1"}, Incarnation: 1, Expect: 1, RootUsers: "new"}
	for incarnation, goesOn := range map[uint64]bool{1: true, 2: false} {
		earlier := []server{{PeerURLs: self.PeerURLs, Incarnation: incarnation, RootUsers: "old"}}
		a := acceptor{self: self, promise: promise{Promised: ballot{1, 2}, Accepted: ballot{1, 2}, Founders: earlier}}
		try := newAttempt(self, []slot{{contacts: []contact{{}}, need: 1}})
		var end *outcome
		for end == nil {
			var r reply
			a, r = a.answer(try.request)
			end = try.advance([]answer{{reply: r}})
		}
		if (end.chosen != nil) != goesOn || !self.sameRootUsers(end.chosen...) {
			t.Errorf("with the founder %d: %+v", incarnation, end)
		}
	}
}
