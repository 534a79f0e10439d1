/* The rules of src/server/cluster/pair.h, for spin. test_pair_model.py runs it.
 *
 * Either psd may stand still at any point, and any beat may be lost, since no step has to happen. A swap may land
 * long after it has timed out, also after its sender has restarted. While the budgets last, timers run out wrongly,
 * psds are killed, and the primary hands over. Then all is calm, and the pair must come to be in sync.
 *
 * The model counts writes in place of values. It has no disks, which is the worst case, and no operator who promotes.
 * -DWITHOUT_RULE=N takes a rule out. */
#ifndef WITHOUT_RULE
#define WITHOUT_RULE 0
#endif
#ifndef MISTAKES
#define MISTAKES 2 /* timers that run out wrongly, and handovers */
#endif
#ifndef KILLS
#define KILLS 1
#endif

mtype = { no_role, standby, rising, primary, alone, seeding, awaited, going_in, in_sync, going_out }

typedef Key { byte revision, first, second } /* the starts of the primary and of its standby */
typedef Swap { Key value; bool is_sent, is_awaited }
typedef Psd {
    byte start, peer, writes;
    mtype role, stage;
    Key seen;
    byte written_revision;
    bool may_name_peer, has_lease, has_offered; /* of a primary */
    bool is_whole, is_silent, is_released;      /* of a standby */
    bool is_swapping, has_answer, has_written;
    Key answer;
}

Psd psd[2];
Key key;
Swap swaps[4]; /* two for each psd: one that has timed out, and the next */
byte n_answered, n_writes, n_mistakes, n_kills;
int killed; /* a bit for each start */
bool may_lose, is_calm;

#define own psd[i]
#define other psd[1 - i]
#define is_killed(start) (start == 0 || (killed >> start) & 1)
#define is_running(s) (s != 0 && (psd[0].start == s || psd[1].start == s))
#define waits(p) (p.stage != alone && p.stage != seeding && !(WITHOUT_RULE == 2 && p.stage == going_out))
#define serves(p) (p.role == primary && !p.has_offered && (!waits(p) || p.has_lease || WITHOUT_RULE == 5))
#define are_joined (own.role == primary && own.stage != alone && own.peer == other.start && other.role == standby && other.peer == own.start)
#define may_err (!is_calm && n_mistakes < MISTAKES)
#define can_swap (!own.is_swapping && !(swaps[2 * i].is_sent && swaps[2 * i + 1].is_sent))
#define slot swaps[2 * i + swaps[2 * i].is_sent]

inline copy(to, from) { to.revision = from.revision; to.first = from.first; to.second = from.second }
inline erase(k) { k.revision = 0; k.first = 0; k.second = 0 }
inline look_for_loss() { may_lose = may_lose || (is_killed(key.first) && is_killed(key.second)) }

inline swap(new_second) {
    own.written_revision = own.seen.revision;
    own.is_swapping = true;
    slot.value.revision = own.seen.revision; slot.value.first = own.start; slot.value.second = new_second;
    slot.is_awaited = true; slot.is_sent = true
}

inline land(s) {
    if
    :: s.value.revision == key.revision -> copy(key, s.value); key.revision++; look_for_loss(); own.has_written = own.has_written || s.is_awaited
    :: else
    fi;
    if
    :: s.is_awaited -> own.has_answer = true; copy(own.answer, key)
    :: else
    fi;
    erase(s.value); s.is_sent = false; s.is_awaited = false
}

inline end_swap() {
    swaps[2 * i].is_awaited = false; swaps[2 * i + 1].is_awaited = false;
    own.is_swapping = false; own.has_answer = false; own.has_written = false; erase(own.answer)
}

inline go_alone() { own.stage = alone; own.peer = 0; own.may_name_peer = false; own.has_lease = false; own.has_offered = false }

inline begin_again() {
    go_alone(); end_swap(); erase(own.seen);
    own.start = own.start + 2; own.role = no_role; own.writes = 0; own.written_revision = 0;
    own.is_whole = false; own.is_silent = false; own.is_released = false
}

inline hear_key(is_final) {
    if
    :: own.role == primary && own.seen.first != own.start -> begin_again()
    :: own.role == primary && own.seen.first == own.start && is_final && own.stage == going_out && !own.seen.second -> go_alone()
    :: own.role == primary && own.seen.first == own.start && is_final && own.stage == going_in && own.seen.second == own.peer -> own.stage = in_sync
    :: own.role == standby && own.seen.first == own.start -> own.role = rising
    :: own.role == no_role && own.seen.first == own.start -> own.role = primary
    :: else
    fi
}

proctype run_psd(byte i)
{
end:
    do
    /* Clients. */
    :: d_step { serves(own) && !is_calm && n_writes < 2 -> n_writes++; own.writes++ }
    :: d_step { serves(own) && own.writes > n_answered && (!waits(own) || (are_joined && other.writes == own.writes)) -> n_answered = own.writes }
    :: d_step { serves(own) && serves(other) -> assert(false) }
    :: d_step { serves(own) && own.writes < n_answered && !may_lose -> assert(false) }

    /* Rules 2 and 3: a standby is seeded, waited for, and swapped in. */
    :: d_step { own.role == primary && own.stage == alone && !own.seen.second && other.role == no_role ->
           own.stage = seeding; own.peer = other.start; other.role = standby; other.peer = own.start }
    :: d_step { are_joined && own.stage == seeding && own.has_lease -> own.stage = (WITHOUT_RULE == 3 -> going_in : awaited) }
    :: d_step { are_joined && own.stage == awaited && other.writes == own.writes -> other.is_whole = true; own.stage = going_in }
    :: d_step { are_joined && other.writes != own.writes -> other.writes = own.writes }
    :: d_step { own.role == primary && own.stage == going_in && can_swap -> own.may_name_peer = true; swap(own.peer) }
    :: d_step { own.role == primary && own.stage == going_out && can_swap -> swap(0) }

    /* Rule 5: a lease ends before the standby's timer, which began later. */
    :: d_step { are_joined && own.stage != going_out && (!own.has_lease || other.is_silent) -> own.has_lease = true; other.is_silent = false }
    :: d_step { (own.role == standby || own.role == rising) && !own.is_silent && (may_err || own.role == rising || other.start != own.peer || other.peer != own.start || other.stage == going_out) ->
           n_mistakes = n_mistakes + (own.role == standby && other.start == own.peer && other.peer == own.start && other.stage != going_out);
           own.is_silent = true; other.has_lease = other.has_lease && other.peer != own.start }

    /* Rules 2 and 4: the primary gives its standby up. */
    :: d_step { own.role == primary && own.stage != alone && own.stage != going_out && (may_err || !are_joined) ->
           n_mistakes = n_mistakes + are_joined;
           if
           :: own.may_name_peer -> own.stage = going_out
           :: else -> go_alone()
           fi }

    /* A handover. */
    :: d_step { are_joined && own.stage == in_sync && !own.has_offered && other.writes == own.writes && may_err -> n_mistakes++; own.has_offered = true }
    :: d_step { are_joined && own.has_offered && !other.is_released -> other.is_released = true }

    /* Rule 1. */
    :: d_step { own.role == standby && (own.is_silent || own.is_released) && own.seen.second == own.start && own.seen.first == own.peer && can_swap -> swap(0) }
    :: d_step { own.role == rising && (own.is_silent || own.is_released || WITHOUT_RULE == 1) -> go_alone(); own.role = primary }
    :: d_step { own.role == standby && other.role == primary && other.peer != own.start && (other.start == own.peer || own.seen.first == other.start) -> begin_again() }
    :: d_step { own.role == standby && own.is_silent && other.role == no_role && !own.is_swapping && own.seen.revision == key.revision && own.seen.second != own.start -> begin_again() }

    /* Rule 6. Psd 0 has the newer disk. */
    :: d_step { i == 0 && own.role == no_role && can_swap && own.seen.revision &&
                ((WITHOUT_RULE == 6 && !is_calm) || (other.role == no_role && !is_running(own.seen.first) && !is_running(own.seen.second))) -> swap(0) }

    /* etcd. */
    :: d_step { swaps[2 * i].is_sent -> land(swaps[2 * i]) }
    :: d_step { swaps[2 * i + 1].is_sent -> land(swaps[2 * i + 1]) }
    :: d_step { own.is_swapping && may_err -> n_mistakes++; end_swap(); own.may_name_peer = own.may_name_peer && !(WITHOUT_RULE == 4 && own.stage == going_in) }
    :: d_step { own.has_answer -> copy(own.seen, own.answer); hear_key((own.has_written || own.seen.revision > own.written_revision)); end_swap() }
    :: d_step { !own.is_swapping && own.seen.revision != key.revision -> copy(own.seen, key); hear_key((own.seen.revision > own.written_revision)) }

    :: d_step { !is_calm && n_kills < KILLS -> n_kills++; killed = killed | (1 << own.start); look_for_loss(); begin_again() }
    od
}

#define is_whole_pair(a, b) (serves(psd[a]) && psd[a].stage == in_sync && psd[b].role == standby && key.second == psd[b].start)

init
{
    atomic {
        key.revision = 1; key.first = 1; key.second = 2;
        copy(psd[0].seen, key); copy(psd[1].seen, key);
        psd[0].start = 1; psd[0].role = primary; psd[0].stage = in_sync; psd[0].peer = 2; psd[0].may_name_peer = true;
        psd[1].start = 2; psd[1].role = standby; psd[1].stage = alone; psd[1].peer = 1; psd[1].is_whole = true;
        run run_psd(0);
        run run_psd(1)
    }
    is_calm = true;
    timeout;
    assert(WITHOUT_RULE || is_whole_pair(0, 1) || is_whole_pair(1, 0))
}
