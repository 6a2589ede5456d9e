# A step in Perl, with only the modules that come with it. It reads CSV that has no quoted fields.
use strict;
use warnings;
use HTTP::Tiny;
use JSON::PP;
use List::Util qw(first sum0);

sub lines_of { open my $file, '<', $_[0] or die "$_[0]: $!"; chomp(my @lines = <$file>); @lines }
sub write_to { my $path = shift; open my $file, '>', $path or die "$path: $!"; print $file @_ }

my $task = decode_json(join '', lines_of($ARGV[0]));
my $json = JSON::PP->new->utf8->allow_nonref;
my $http = HTTP::Tiny->new(
    default_headers => { Authorization => "Bearer $ENV{FEDSCHED_TASK_TOKEN}", 'Content-Type' => 'application/json' });

# Only the first message of each name is used here, hence number 0.
sub message {
    my ($method, $address, @value) = @_;
    my $url = "$ENV{FEDSCHED_TASK_URL}/messages?" . $http->www_form_urlencode({ %$address, number => 0 });
    while (1) {
        my $reply = $http->request($method, $url, @value ? { content => $json->encode(@value) } : {});
        die $reply->{content} unless $reply->{success};
        return if @value;
        return $json->decode($reply->{content}) if $reply->{status} == 200;    # 204: not there yet.
    }
}

my ($header, @rows) = map { [ split /,/, s/\r$//r, -1 ] } lines_of($task->{inputs}{data});
my $column = first { $header->[$_] eq $task->{parameters}{column} } 0 .. $#$header;
unless (defined $column) {
    write_to($task->{error}, "there is no column $task->{parameters}{column}");    # Partners may read this.
    exit 1;
}

my @totals = ([ sum0(map { $_->[$column] } @rows), scalar @rows ]);
my $mean;
if ($task->{role} eq 'guest') {
    my @hosts = @{ $task->{parties}{host} // [] };
    push @totals, message(GET => { name => 'total', role => 'host', party => $_ }) for @hosts;
    $mean = sum0(map { $_->[0] } @totals) / sum0(map { $_->[1] } @totals);
    message(PUT => { name => 'mean', role => 'host' }, $mean) if @hosts;
} else {
    message(PUT => { name => 'total', role => 'guest' }, $totals[0]);
    $mean = message(GET => { name => 'mean', role => 'guest', party => $task->{parties}{guest}[0] });
}

print "The mean over all parties is $mean.\n";
$_->[$column] -= $mean for @rows;
write_to($task->{outputs}{data}, map { join(',', @$_) . "\n" } $header, @rows);
write_to($task->{metrics}, encode_json({ mean => 0 + $mean }));
