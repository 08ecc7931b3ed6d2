%% Stands in for RabbitMQ's delayed-message plug-in, which no package registry has. To a publisher it behaves
%% alike: a message with `x-delay` is routed to no queue now, and as by a direct exchange when its time has come.
-module(delaying_exchange).
-behaviour(rabbit_exchange_type).
-compile([export_all, nowarn_export_all]).
-include_lib("rabbit_common/include/rabbit.hrl").
-include_lib("rabbit_common/include/rabbit_framing.hrl").

route(Exchange, Delivery) ->
    Content = Delivery#delivery.message#basic_message.content,
    Headers = Content#content.properties#'P_basic'.headers,
    case rabbit_misc:table_lookup(Headers, <<"x-delay">>) of
        {_, Delay} when is_integer(Delay), Delay > 0 ->
            timer:apply_after(Delay, ?MODULE, release, [Exchange, Delivery#delivery.message]),
            [];
        _ ->
            rabbit_exchange_type_direct:route(Exchange, Delivery)
    end.

release(Exchange, Message) ->
    Delivery = rabbit_basic:delivery(false, false, Message, undefined),
    Queues = rabbit_amqqueue:lookup(rabbit_exchange_type_direct:route(Exchange, Delivery)),
    rabbit_queue_type:deliver(Queues, Delivery, stateless).

validate(#exchange{arguments = Arguments}) ->
    case rabbit_misc:table_lookup(Arguments, <<"x-delayed-type">>) of
        undefined -> rabbit_misc:protocol_error(precondition_failed, "'x-delayed-type' is missing", []);
        _ -> ok
    end.

assert_args_equivalence(Exchange, Arguments) -> rabbit_exchange:assert_args_equivalence(Exchange, Arguments).
description() -> [].
serialise_events() -> false.
info(_) -> [].
info(_, _) -> [].
validate_binding(_, _) -> ok.
create(_, _) -> ok.
delete(_, _, _) -> ok.
policy_changed(_, _) -> ok.
add_binding(_, _, _) -> ok.
remove_bindings(_, _, _) -> ok.
